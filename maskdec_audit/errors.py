"""Why an audit, or one of its checks, cannot go on."""


class AuditError(ValueError):
    """A model, a batch or an argument that the audit cannot use."""


class NotRun(Exception):
    """The check matters to this model and cannot go on, for the reason given. That makes the audit inconclusive."""


class Imprecise(NotRun):
    """Rounding is as large as the effect that the check looks for."""


class Inapplicable(NotRun):
    """The model or the batch has nothing for this check to test."""
