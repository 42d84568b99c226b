"""Keeps a stable share of traces or sessions."""

from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest


@dataclass(slots=True)
class Sampler:
    """Hashes the whole key, so replicas agree, samples nest, and an upstream sampler biases nothing."""

    rate: float
    seed: str | None = None
    _salt: bytes = field(init=False)
    _threshold: int = field(init=False)

    def __post_init__(self) -> None:
        self._salt = f"spanscore:{self.seed or ''}:".encode()
        self._threshold = int(self.rate * 2**64)

    def keeps(self, key: bytes) -> bool:
        return xxh3_64_intdigest(self._salt + key) < self._threshold
