"""Uploads a model to the Hugging Face Hub."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from maskdec.hub.card import describe_model, render_card
from maskdec.hub.errors import HOW_TO_LOG_IN, explain, retrying
from maskdec.hub.files import hides_a_model, is_model_file
from maskdec.loading import load_model
from modeling_maskdec.errors import MaskDecError, MaskDecWarning


def push_model(folder: str | Path, repo_id: str, *, private: bool = False) -> str:
    """Send the weights, the tokenizer, the code and a model card in one commit. Returns the repository's address.

    The model is loaded and saved afresh, and only that copy is sent. So whatever else lies in `folder` stays there.
    The same commit removes what is left of an earlier model or adapter, which could be loaded in this one's place.
    """
    folder = Path(folder)
    _check_request(folder, repo_id)
    model, tokenizer = load_model(folder)
    facts = describe_model(folder, model, tokenizer)
    with TemporaryDirectory() as staged:
        model.save_pretrained(staged)
        tokenizer.save_pretrained(staged)
        try:
            return retrying(lambda: _upload(Path(staged), facts, repo_id, private))
        except MaskDecError:
            raise
        except Exception as error:  # the client lets through its HTTP library's errors, and wraps others in its own
            raise MaskDecError(f"could not push to {repo_id}: {explain(error)}") from error


def _upload(staged: Path, facts: dict[str, Any], repo_id: str, private: bool) -> str:
    api = HfApi(library_name="maskdec")
    repo = api.create_repo(repo_id, private=private or None, exist_ok=True)
    before = api.model_info(repo.repo_id)
    if private and not before.private:
        raise MaskDecError(f"{repo.repo_id} exists and is public; make it private first, or choose another name")
    files = {file.name: file for file in sorted(staged.iterdir())}
    others = sorted({file.rfilename for file in before.siblings or ()} - files.keys())
    stale = [name for name in others if is_model_file(name) or hides_a_model(name)]
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, file) for name, file in files.items()),
        CommitOperationAdd("README.md", render_card(repo.repo_id, facts).encode()),
        *map(CommitOperationDelete, stale),
    ]
    # With its parent named, the commit fails if somebody has added files since they were listed.
    api.create_commit(repo.repo_id, operations, commit_message="Upload a maskdec model", parent_commit=before.sha)
    if stale:
        message = f"removed the files of an earlier model, which the repository's history keeps: {', '.join(stale)}"
        warnings.warn(message, MaskDecWarning, stacklevel=2)
    return str(repo)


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
        raise MaskDecError(f"there is no Hugging Face token; {HOW_TO_LOG_IN}")
    if (folder / "README.md").exists():
        warnings.warn(f"{folder / 'README.md'} is not sent: the card is generated", MaskDecWarning, stacklevel=3)
