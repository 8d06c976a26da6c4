"""A model's files as their publisher laid them out, in a folder or on the Hugging Face hub."""

import json
import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from replens.core.downloads import DownloadError
from replens.core.errors import InputError
from replens.core.section import Record

CHECKPOINT_SUFFIX = r"\.(?:pth\.tar|pth|pt|ckpt|torch|safetensors|bin)$"
CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
PROCESSOR_CONFIG = "preprocessor_config.json"
OPEN_CLIP_CONFIG = "open_clip_config.json"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
RANK_SHARD = re.compile(r"(?<![a-z])(rank|shard)[-_=]?\d+|\.distcp$", re.IGNORECASE)
SHARD_ADVICE = (
    "A per-rank shard holds only one process's part of the weights. Merge the shards into one state dict with the "
    "library that wrote them, as with torch.distributed.checkpoint.format_utils or DeepSpeed's zero_to_fp32.py."
)
_NOT_WEIGHTS = re.compile(r"optimizer|scheduler|rng_state|random_states|training_args|scaler|adapter_model")
_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Repository:
    location: str
    """A folder's absolute path, or `org/name` with an optional `@revision`."""

    @property
    def local(self) -> bool:
        return Path(self.location).is_absolute()

    @property
    def hub_id(self) -> tuple[str, str | None]:
        """The name or path, and the revision."""
        name, _, revision = self.location.partition("@")
        return (self.location, None) if self.local else (name, revision or None)

    def cached(self, name: str) -> Path | None:
        """The file, if it is on this computer already."""
        if self.local:
            path = Path(self.location, name)
            return path if path.is_file() else None
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.hub_id[0], name, revision=self.hub_id[1])
        return Path(found) if isinstance(found, str) else None

    def file(self, *names: str) -> Path | None:
        """The first of these files that the repository has, downloaded if need be."""
        for find in (self.cached,) if self.local else (self.cached, self._download):
            for name in names:
                if path := find(name):
                    return path
        return None

    def settings(self, name: str) -> Record:
        """A JSON file's table; empty if there is no such file."""
        path = self.file(name)
        try:
            table = json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error
        return table if isinstance(table, dict) else {}

    def library(self) -> str | None:
        """The library that wrote the repository: `peft`, `timm`, `transformers` or `open_clip`."""
        if self.local and self.cached(ADAPTER_CONFIG):
            return "peft"
        return self.base_library() or ("peft" if self.file(ADAPTER_CONFIG) else None)

    def base_library(self) -> str | None:
        config = self.settings(CONFIG)
        if "architecture" in config and ("pretrained_cfg" in config or "input_size" in config):
            return "timm"
        signed = not self.local or "transformers_version" in config or "architectures" in config
        if signed and "model_type" in config:
            return "transformers"
        return "open_clip" if self.file(OPEN_CLIP_CONFIG) else None

    def weights(self) -> Path | None:
        """The file of weights: one with a usual name, or a folder's only one."""
        if path := self.file(*WEIGHTS, *OPEN_CLIP_WEIGHTS):
            return path
        files = checkpoint_files(Path(self.location)) if self.local else []
        return files[0] if len(files) == 1 else None

    def licence(self) -> str:
        """As the model card's header states it."""
        try:
            card = self.file("README.md")
        except DownloadError:
            return ""
        text = card.read_text(encoding="utf-8", errors="replace") if card else ""
        names = dict(re.findall(r"^(license(?:_name)?): *['\"]?([\w.+-]+)", text, re.MULTILINE))
        return names.get("license_name") or names.get("license", "")

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
        from huggingface_hub.errors import EntryNotFoundError

        repository, revision = self.hub_id
        try:
            # This request fails at once without a connection, where the download would first try for a long time.
            get_hf_file_metadata(hf_hub_url(repository, name, revision=revision), timeout=_TIMEOUT_SECONDS)
            return Path(hf_hub_download(repository, name, revision=revision))
        except EntryNotFoundError as error:
            if isinstance(error, FileNotFoundError):  # The connection broke between the two requests.
                raise self.failure(error) from error
            return None
        except Exception as error:  # The hub's client raises its HTTP library's errors, which change with its version.
            raise self.failure(error) from error

    def failure(self, error: Exception) -> DownloadError:
        start = f"Could not download {self.location} from Hugging Face"
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return DownloadError(
                f"{start}: access was refused ({status}), so it is gated, private or misspelt. To get access, accept "
                f"its terms at https://huggingface.co/{self.hub_id[0]}, then run `hf auth login` or set HF_TOKEN."
            )
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return DownloadError(f"{start}: {cause}. Check the name and the connection.")


def checkpoint_files(folder: Path) -> list[Path]:
    """The files in a folder that may hold a network, without the optimiser's and the like."""
    files = [path for path in sorted(folder.glob("[!.]*")) if re.search(CHECKPOINT_SUFFIX, path.name)]
    return [path for path in files if path.is_file() and not _NOT_WEIGHTS.match(path.name)]
