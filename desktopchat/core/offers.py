"""What a hub has on offer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RemoteFile:
    path: str
    size: int
    sha256: str | None = None


@dataclass(frozen=True)
class Offer:
    """One model to download: a GGUF file, the parts of a split one, or safetensors to convert."""

    repository: str
    revision: str
    name: str
    quantisation: str
    files: tuple[RemoteFile, ...]
    converts: bool = False

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def model_size(self) -> int:
        """Q8_0 takes 34 bytes for 32 weights, where 16-bit safetensors take 64."""
        return self.size * 34 // 64 if self.converts else self.size


@dataclass(frozen=True)
class Repository:
    name: str
    licence: str
    gated: bool
    offers: tuple[Offer, ...]


@dataclass(frozen=True)
class SearchHit:
    repository: str
    downloads: int
    gated: bool
