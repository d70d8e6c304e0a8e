"""See masks and attention, and test any model for mask leaks."""

from maskdec.inspection.auditing import audit_model, measure_masks
from maskdec.inspection.plots import plot_attention, plot_mask, view_mask
from maskdec.inspection.report import attention_report
from maskdec.inspection.trace import Trace, trace_attention, trace_model
from maskdec_audit import AuditReport

__all__ = [
    "AuditReport",
    "Trace",
    "attention_report",
    "audit_model",
    "measure_masks",
    "plot_attention",
    "plot_mask",
    "trace_attention",
    "trace_model",
    "view_mask",
]
