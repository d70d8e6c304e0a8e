"""Pairs from `datasets` objects, saved folders, and a Hub on this machine."""

import io
import json
import re
import socket
import threading
import time
import warnings
from urllib.parse import parse_qs

import datasets
import pytest
from ecosystem.loopback_hub import Handler, LoopbackHub, Repo
from huggingface_hub import HfFileSystem, constants, hf_api

from maskdec.data.pairs import FileFormat, read_pairs, split_names
from maskdec.tasks.pairs import PairCorpus
from maskdec.tasks.stream import StreamTask
from modeling_maskdec.errors import MaskDecError

pytestmark = pytest.mark.filterwarnings("error::modeling_maskdec.errors.MaskDecWarning")

PAIRS = [("007", "null"), ('"a', "1.10"), ('b"', "NA")]


def dataset(pairs=PAIRS):
    return datasets.Dataset.from_list([{"source": source, "target": target} for source, target in pairs])


def test_objects_and_their_saved_folders(tmp_path):
    splits = datasets.DatasetDict(train=dataset(), test=dataset(PAIRS[:1]))
    dataset().save_to_disk(tmp_path / "one")
    splits.save_to_disk(tmp_path / "two")
    for single, several in [(dataset(), splits), (tmp_path / "one", str(tmp_path / "two"))]:
        assert read_pairs(single) == read_pairs(several, "train") == PAIRS
        assert read_pairs(several) == PAIRS[:1]
        assert (split_names(single), split_names(several)) == ([], ["train", "test"])


def test_a_dataset_is_read_as_selected_whatever_its_format():
    assert read_pairs(dataset().select([2, 0]).with_format("torch")) == [PAIRS[2], PAIRS[0]]


def test_columns_of_a_dataset():
    rows = datasets.Dataset.from_dict({"tags": ["N", None], "n": [7, 10**18], "Word": ["seven", "many"]})
    chosen = FileFormat(source_column="word", feature_column=1)
    assert read_pairs(rows, file_format=chosen) == [("seven\tN", "7"), ("many\t", "1" + "0" * 18)]


def test_classes_are_read_by_their_names_from_a_dataset_or_a_parquet_file(tmp_path):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["cat", "dog"]))
    rows = datasets.Dataset.from_dict({"text": ["007", "miaow", "?"], "label": [1, 0, -1]}, features)
    rows.select([0, 1]).to_parquet(tmp_path / "a[1].parquet")
    assert (
        read_pairs(rows.select([0, 1])) == read_pairs(tmp_path / "a[1].parquet") == [("007", "dog"), ("miaow", "cat")]
    )
    with pytest.raises(MaskDecError, match="row 3 needs text for both"):
        read_pairs(rows)


def test_faults_of_datasets_are_named(tmp_path):
    (tmp_path / "sums.txt").write_text("1+1=2")
    (tmp_path / "empty").mkdir()
    assert split_names(tmp_path / "sums.txt") == []
    for data, split, cause in [
        (datasets.DatasetDict(train=dataset(), other=dataset()), None, "no split 'test', only train, other"),
        (dataset(), "train", "holds a single dataset"),
        (dataset([("a", "b"), ("c", None)]), None, "row 2 needs text for both"),
        (dataset([("a", 1.1)]), None, "row 1 needs text for both"),
        (dataset().remove_columns("target"), None, "2 columns are needed"),
        (dataset().to_iterable_dataset(), None, "pairs come from a path"),
        (tmp_path / "sums.txt", "train", "a file has no split"),
        (tmp_path / "empty", None, "does not hold a dataset"),
    ]:
        with pytest.raises(MaskDecError, match=cause):
            read_pairs(data, split)


class DatasetHandler(Handler):
    """Serves the models' routes under the addresses of datasets."""

    def route(self, path):
        if match := re.fullmatch("/api/datasets/(.+)/paths-info/(.+)", path):
            self.repo = self.server.repos[match[1]].at(match[2])
            text = self.body.decode()
            asked = (json.loads(text) if text.startswith("{") else parse_qs(text))["paths"]
            return 200, [entry for entry in self.list_files(None)[1] if entry["path"] in asked], {}
        return super().route(path.replace("/api/datasets/", "/api/models/").removeprefix("/datasets"))


@pytest.fixture
def hub(server):
    return server.repos


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback Hub. Any other host is refused before it is looked up."""
    others, look_up = [], socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise OSError(f"{host} is not the test's server")
        return look_up(host, *arguments, **options)

    with LoopbackHub() as server:
        server.RequestHandlerClass = DatasetHandler
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.chdir(tmp_path)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        for name, value in {  # the clients read the environment when they were imported
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        for name, value in {
            "HF_ENDPOINT": server.url,
            "HF_DATASETS_CACHE": tmp_path / "datasets",
            "DOWNLOADED_DATASETS_PATH": tmp_path / "downloads",
            "HF_HUB_OFFLINE": False,
            "HF_UPDATE_DOWNLOAD_COUNTS": False,  # these two call other hosts
            "USE_PARQUET_EXPORT": False,
        }.items():
            monkeypatch.setattr(datasets.config, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        yield server
        server.shutdown()
    HfFileSystem.clear_instance_cache()
    assert not others


def test_text_files_on_the_hub_keep_every_cell(hub):
    files = {"train-1.tsv": b'007\tnull\n"a\t1.10\n', "train-2.tsv": b'b"\tNA\n', "dev.tsv": b"a\tb\nc\n"}
    hub["me/words"] = Repo(private=False, files=files)
    assert split_names("me/words") == ["train", "validation"]
    assert read_pairs("me/words", "train") == PAIRS
    with pytest.raises(MaskDecError, match=r"me/words: dev\.tsv: line 2 should have 2 cells"):
        read_pairs("me/words", "validation")
    with pytest.raises(MaskDecError, match="no split 'test', only train, validation"):
        read_pairs("me/words")


def test_of_parquet_on_the_hub_only_the_split_is_fetched(hub, tmp_path):
    content = io.BytesIO()
    dataset().to_parquet(content)
    hub["me/words"] = Repo(private=False, files={"test.parquet": content.getvalue(), "train.parquet": b"damaged"})
    assert read_pairs("me/words") == PAIRS
    assert [file.name for file in tmp_path.rglob("*.parquet")] == ["test.parquet"]


def test_a_configuration_and_a_revision_can_be_named(hub):
    card = b"---\nconfigs:\n- {config_name: cy, data_files: cy.tsv}\n- {config_name: is, data_files: is.tsv}\n---\n"
    older = Repo(private=False, files={"README.md": card, "cy.tsv": b"old\to\n", "is.tsv": b"c\td\n"})
    hub["me/words"] = Repo(private=False, files=older.files | {"cy.tsv": b"new\tn\n"}, revisions={"v1": older})
    assert read_pairs("me/words:cy", "train") == [("new", "n")]
    assert read_pairs("me/words:is", "train") == [("c", "d")]
    assert read_pairs(name := "me/words:cy@v1", "train") == [("old", "o")]
    assert PairCorpus(train=name).given == list(StreamTask(stream=name).one_pass()) == [("old", "o")]
    for name, cause in [
        ("me/words", "as in me/words:NAME.*'cy', 'is'"),
        ("me/words:en", "as in me/words:NAME.*'cy', 'is'"),
        ("me/words:cy@v9", "Revision 'v9' doesn't exist"),
    ]:
        with pytest.raises(MaskDecError, match=cause):
            read_pairs(name, "train")


@pytest.mark.parametrize(("where", "refusals"), [("/api/models/me/words", 1), ("/tree/", 1), ("/test.tsv", 2)])
def test_a_rate_limit_is_waited_out_for_as_long_as_it_says(hub, server, where, refusals, monkeypatch):
    """The Hub's client asks for a file a second time before it waits."""
    hub["me/words"] = Repo(private=False, files={"test.tsv": b"a\tb\n"})
    server.failing, server.failures_left = {where: 429}, refusals
    server.failure_headers = {"RateLimit": '"api";r=0;t=143'}
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    with warnings.catch_warnings(action="ignore"):
        assert read_pairs("me/words") == [("a", "b")]
    assert [wait for wait in waits if wait >= 1] == [144]


def test_a_gated_dataset_says_so(hub):
    hub["me/words"] = Repo(private=False, files={"test.tsv": b"a\tb\n"}, gated=True)
    with pytest.raises(MaskDecError, match=r"gated dataset on the Hub.*ask for access"):
        read_pairs("me/words")


def test_a_missing_or_unreadable_hub_dataset_is_named(hub):
    with pytest.raises(MaskDecError, match=r"me/words: there is no such file.*doesn't exist on the Hub"):
        read_pairs("me/words")
    hub["me/pages"] = Repo(private=False, files={"test.xml": b"<a/>"})
    with pytest.raises(MaskDecError, match=r"test\.xml is not Parquet"):
        read_pairs("me/pages")
