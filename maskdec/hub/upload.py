"""Uploads a model to the Hugging Face Hub."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from maskdec.hub.card import describe_model, render_card
from maskdec.hub.files import HIDING_FILES
from maskdec.loading import load_model
from maskdec.ready import located
from maskdec_io import migrations
from maskdec_io.hub import HOW_TO_LOG_IN, explain, retrying
from maskdec_io.written import LIST, WrittenFiles, checksums, in_the_way, list_bytes
from modeling_maskdec.errors import MaskDecError, MaskDecWarning

CARD = "README.md"
MESSAGE = "Upload a maskdec model"


def push_model(
    folder: str | Path, repo_id: str, *, private: bool = False, license: str | None = None, force: bool = False
) -> str:
    """Send the weights, the tokenizer, the code and a model card in one commit. Returns the repository's address.

    The model is loaded and saved afresh, and only that copy is sent. So whatever else lies in `folder` stays there.
    In the repository, only what maskdec wrote is replaced, unless `force` is set. `owner/name@branch` names a branch.
    """
    folder, (repo_id, _, branch) = Path(located(folder)), repo_id.partition("@")
    _check_request(folder, repo_id)
    model, tokenizer = load_model(folder)
    facts, api = describe_model(folder, model, tokenizer), HfApi(library_name="maskdec")

    def upload(staged: Path, mirror: Path) -> str:
        repo = api.create_repo(repo_id, private=private or None, exist_ok=True)
        if private and not api.model_info(repo.repo_id).private:
            raise MaskDecError(f"{repo.repo_id} exists and is public; make it private first, or choose another name")
        if branch:
            api.create_branch(repo.repo_id, branch=branch, exist_ok=True)
        before, files = api.model_info(repo.repo_id, revision=branch or None), checksums(staged)
        stale = _stale_files(api, before, set(files), mirror, force)
        card = (mirror / CARD).read_bytes().decode("utf-8-sig") if (mirror / CARD).exists() else None
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, staged / name) for name in sorted(files)),
            CommitOperationAdd(LIST, list_bytes(files)),
            CommitOperationAdd(CARD, render_card(repo.repo_id, facts, card, license).encode()),
            *map(CommitOperationDelete, stale),
        ]
        # With its parent named, the commit fails if somebody has changed files since they were compared.
        api.create_commit(
            repo.repo_id, operations, commit_message=MESSAGE, revision=branch or None, parent_commit=before.sha
        )
        return f"{repo}/tree/{branch}" if branch else str(repo)

    with TemporaryDirectory() as staged, TemporaryDirectory() as mirror:
        model.save_pretrained(staged)
        tokenizer.save_pretrained(staged)
        try:
            return retrying(lambda: upload(Path(staged), Path(mirror)))
        except MaskDecError:
            raise
        except Exception as error:  # the client lets through its HTTP library's errors, and wraps others in its own
            raise MaskDecError(f"could not push to {repo_id}: {explain(error)}") from error


def _stale_files(api: HfApi, repo: Any, needed: set[str], mirror: Path, force: bool) -> list[str]:
    """The files that the commit removes. Those that may be ours, and the card, are fetched into `mirror`."""
    present = {file.rfilename for file in repo.siblings or ()}

    def fetch(names: Iterable[str]) -> None:
        for name in sorted(present.intersection(names)):
            api.hf_hub_download(repo.id, name, revision=repo.sha, local_dir=mirror)

    fetch([LIST, CARD, *needed])
    code = [name for name in present if name.endswith(".py") and "/" not in name]
    fetch((WrittenFiles(mirror).listed.keys() if LIST in present else set(code)) - needed)
    written = WrittenFiles(mirror, migrations.files_of_model)
    taken = sorted(name for name in present & {*needed, *HIDING_FILES} if not written.is_ours(name))
    if taken and not force:
        raise MaskDecError(
            f"{in_the_way(repo.id, taken)}; --force replaces that, and the repository's history keeps it"
        )
    return sorted({*filter(written.is_ours, written.listed), *taken} - needed)


def _check_request(folder: Path, repo_id: str) -> None:
    if not folder.is_dir():
        raise MaskDecError(f"cannot push {folder}: there is no such folder")
    if (folder / "adapter_config.json").exists():
        raise MaskDecError(
            f"{folder} holds a PEFT adapter; save the model that merge_and_unload() gives, and push that"
        )
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise MaskDecError(f"{repo_id!r} is not a repository name like owner/name ({error})") from error
    if get_token() is None:
        raise MaskDecError(f"there is no Hugging Face token; {HOW_TO_LOG_IN}, with a token that may write")
    if (folder / CARD).exists():
        warnings.warn(f"{folder / CARD} is not sent: the card is generated", MaskDecWarning, stacklevel=3)
