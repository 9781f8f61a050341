"""Loading a sentence encoder, and turning texts into vectors.

Only an ONNX graph and JSON files are read, so no code from a model's repository is ever run.
"""

import hashlib
import json
import logging
import os
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb import terminal
from stream_nb.content import Content, cut, text_of
from stream_nb.errors import SettingsError, needs_extra
from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)

# The first that exists is used. A quantised graph is a quarter of the size and over twice as fast.
_GRAPHS = ["onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx"]
_CONFIGS = [
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "config_sentence_transformers.json",
]
_MODULES = "modules.json"  # lists a sentence-transformers model's steps, such as pooling
_INPUTS: dict[str, Callable[[NDArray[Any]], Any]] = {  # each is made from the tokens' ids
    "input_ids": lambda ids: ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.arange(ids.size, dtype=np.int64)[None],
}
_POOLINGS: dict[str, Callable[[NDArray[Any]], Any]] = {
    "mean": lambda states: states.mean(axis=0),
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "lasttoken": lambda states: states[-1],
}
_PREFIX_LENGTH = 8
_UNIT = 1024  # vectors are scaled to this length, and then rounded to whole numbers
_BYTES_PER_TOKEN = 32  # a generous bound, used to cut a long text before tokenizing it
_BATCH_S = 5
_LONG_BATCH = 1000

_loaded: dict[tuple[str | None, str | None], Encoder] = {}


class EncoderFiles(NamedTuple):
    """An encoder's files and options: all that decides which vector a text gets."""

    graph: Path
    tokenizer: Path
    pooling: str
    max_tokens: int
    revision: str | None
    prompt: str  # put before every text
    # Steps that the encoder needs but this module cannot run, such as a Dense layer after pooling.
    # The ONNX file (`graph`) must include them.
    extra_steps: list[str]

    def sha256(self) -> str:
        digest = hashlib.sha256(f"{self.pooling} {self.max_tokens}".encode())
        if self.prompt:
            digest.update(f" {self.prompt}".encode())
        for path in self.tokenizer, *sorted(self.graph.parent.glob(f"{self.graph.name}*")):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


class Encoder:
    """Turns texts into vectors, in the form that is stored with examples.

    A vector is a string: the start of the encoder's hash, then base64 of an int8 per dimension.
    """

    def __init__(self, files: EncoderFiles) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        self.files, self.sha256 = files, files.sha256()
        self.prefix = prefix_for(self.sha256)
        tokenizer = Tokenizer.from_file(files.tokenizer)
        tokenizer.padding, tokenizer.truncation = None, Truncation(files.max_tokens)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Giving each core its own text is faster than splitting one text's work among the cores.
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(files.graph, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self.session.get_inputs()]
        if unknown := [name for name in self._inputs if name not in _INPUTS]:
            raise ValueError(f"its graph takes {unknown[0]}; only {', '.join(_INPUTS)} are given")
        outputs = [node.name for node in self.session.get_outputs()]
        self.is_pooled = "sentence_embedding" in outputs
        self._output = ["sentence_embedding" if self.is_pooled else outputs[0]]
        self._vector = lru_cache(4096)(self._encode)  # a text is often scored and then learned
        began = time.perf_counter()
        self._encode("a " * files.max_tokens)
        # Limit a batch to as many full-length texts as can be encoded in `_BATCH_S` seconds.
        self.batch_limit = max(1, int(_BATCH_S / (time.perf_counter() - began)))

    def vectors(self, contents: Sequence[Content]) -> list[str]:
        """Return the vector of each message's text. Facts and headers are not encoded."""
        texts = [cut(text_of(c), self.files.max_tokens * _BYTES_PER_TOKEN) for c in contents]
        if len(texts) < 2:
            return list(map(self._vector, texts))
        found: list[str] = []
        pool, report = ThreadPoolExecutor(os.cpu_count()), time.monotonic() + 10
        try:
            with terminal.progress("Encoding", len(texts), len(texts) > _LONG_BATCH) as advance:
                for start in range(0, len(texts), 256):
                    found += pool.map(self._vector, texts[start : start + 256])
                    advance(len(found) - start)
                    if time.monotonic() > report:
                        log.info("encoded %d of %d texts", len(found), len(texts))
                        report += 10
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _encode(self, text: str) -> str:
        """Encode a text alone, as other texts in a batch would alter a quantised model's output."""
        ids = np.array([self.tokenizer.encode(self.files.prompt + text).ids or [0]], np.int64)
        given = {name: _INPUTS[name](ids) for name in self._inputs}
        states = self.session.run(self._output, given)[0][0]
        vector = _POOLINGS[self.files.pooling](states) if states.ndim == 2 else states
        small = np.rint(vector * (127 / (np.abs(vector).max() or 1))).astype(np.int8)
        return self.prefix + b64encode(small.tobytes()).decode()


def prefix_for(sha256: str) -> str:
    return sha256[:_PREFIX_LENGTH]


def as_array(vectors: Sequence[str]) -> NDArray[np.float64]:
    """Decode stored vectors into rows, rounded to whole numbers so that sums of them are exact."""
    rows = [np.frombuffer(b64decode(vector[_PREFIX_LENGTH:]), np.int8) for vector in vectors]
    small = np.array(rows, np.float64)
    lengths = np.sqrt((small**2).sum(axis=1, keepdims=True))
    return np.asarray(np.rint(small * (_UNIT / np.maximum(lengths, 1))))


def pinned(settings: ModelSettings) -> ModelSettings:
    """Fill in the revision and hash that the encoder has today, unless the settings give them."""
    if settings.encoder_sha256:
        return settings
    encoder = load(settings)
    revision = settings.encoder_revision or encoder.files.revision
    return settings.changed({"encoder_revision": revision, "encoder_sha256": encoder.sha256})


def load(settings: ModelSettings) -> Encoder:
    """Load the encoder that `settings` name. Models that have the same one share it."""
    name, wanted = str(settings.encoder), settings.encoder_sha256
    if found := _loaded.get((name, wanted)):
        return found
    if not all(map(find_spec, ["onnxruntime", "tokenizers", "huggingface_hub"])):
        raise SettingsError(needs_extra("model.encoder", "encoder"))
    try:
        files = _find(settings)
        sha256 = files.sha256()
        encoder = _loaded.get((name, sha256)) or Encoder(files)
        # Refuse an ONNX graph that lacks one of the encoder's layers, as its vectors would be
        # wrong. But allow it if `wanted` is set: an existing model was trained on that graph.
        if files.extra_steps and not (encoder.is_pooled or wanted):
            raise ValueError(
                f"it needs {files.extra_steps[0]}, which its graph leaves out;"
                " export it with a sentence_embedding output"
            )
    except Exception as error:  # onnxruntime, tokenizers and huggingface_hub raise many error types
        problem = " ".join(str(error).split()) or type(error).__name__
        where = "" if _is_folder(name) else " from Hugging Face"
        raise SettingsError(f"cannot load the encoder {name}{where}: {problem}") from error
    if wanted not in (None, sha256):
        raise SettingsError(
            f"the encoder {name} is not the one that this model was made with: its hash is "
            f"{sha256[:16]}, not {str(wanted)[:16]}. Restore that one, or train again"
        )
    return _loaded.setdefault((name, sha256), encoder)


def _is_folder(name: str) -> bool:
    """Tell a local path from a Hugging Face name. `ModelSettings` makes folders absolute."""
    return Path(name).is_absolute() or name.startswith((".", "~"))


def _find(settings: ModelSettings) -> EncoderFiles:
    name = str(settings.encoder)
    if _is_folder(name):
        Path(name).stat()
        return _files(lambda graph: Path(name), settings)
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            """Show progress only on a terminal, and only after a second."""
            super().__init__(*arguments, **options | {"disable": None, "delay": 1, "leave": False})

    def download(graph: str, cached: bool = False) -> Path:
        # Do not ask the local cache for the optional config files, which it may lack. If a missing
        # file matters, the SHA-256 check below fails, and everything is then downloaded.
        patterns = ["tokenizer.json", f"{graph}*", *([] if cached else [*_CONFIGS, _MODULES])]
        return Path(
            snapshot_download(
                name,
                revision=settings.encoder_revision,
                allow_patterns=patterns,
                local_files_only=cached,
                tqdm_class=Bar,
            )
        )

    if sha256 := settings.encoder_sha256:  # try the local cache first, to avoid the network
        with suppress(OSError):
            files = _files(lambda graph: download(graph, cached=True), settings)
            if files.sha256() == sha256:
                return files
    return _files(download, settings)


def _files(folder_with: Callable[[str], Path], settings: ModelSettings) -> EncoderFiles:
    for graph in _GRAPHS:
        if ((folder := folder_with(graph)) / graph).is_file():
            break
    else:
        raise FileNotFoundError("it has no model.onnx or onnx/model.onnx; only ONNX is read")
    tokenizer = folder / "tokenizer.json"
    general, sentence, pooling, usage = (_config(folder / name) for name in _CONFIGS)
    max_tokens = (
        sentence.get("max_seq_length")
        or (_config(tokenizer).get("truncation") or {}).get("max_length")
        or min(general.get("model_max_length", 512), 512)
    )
    # In Hugging Face's cache, the folder's name is the revision.
    revision = None if _is_folder(str(settings.encoder)) else folder.name
    modules = (module["type"].rpartition(".")[2] for module in _config(folder / _MODULES))
    steps = [f"a {m} module" for m in modules if m not in ("Transformer", "Pooling", "Normalize")]
    files = EncoderFiles(
        folder / graph, tokenizer, _pooling(pooling), max_tokens, revision, "", steps
    )
    prompt = settings.encoder_prompt
    if prompt is None and (default := usage.get("default_prompt_name")):
        # Use the encoder's default prompt, unless the model was built with no prompt. The hash in
        # the settings shows that, since a prompt changes the hash and `files` has no prompt yet.
        prompt = "" if files.sha256() == settings.encoder_sha256 else usage["prompts"][default]
    if prompt and not pooling.get("include_prompt", True):
        steps = [*steps, "pooling that skips the prompt"]
    return files._replace(prompt=prompt or "", extra_steps=steps)


def _config(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _pooling(config: dict[str, Any]) -> str:
    """Read the pooling, written as `"pooling_mode": "cls"` or `"pooling_mode_cls_token": true`."""
    chosen = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = [key.removeprefix("pooling_mode_").removesuffix("_tokens") for key in chosen]
    mode = str(config.get("pooling_mode") or "+".join(modes).removesuffix("_token") or "mean")
    if mode not in _POOLINGS:
        raise ValueError(f"its pooling, {mode}, is not one of {', '.join(_POOLINGS)}")
    return mode
