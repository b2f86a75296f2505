"""FarmHash's Fingerprint64, which TensorFlow hashes text with. Names are the algorithm's own."""

from collections.abc import Callable
from dataclasses import dataclass

from ..builder import END, UINT64, Tensor, filled, loop, op
from ..lists import patched, sizes_of
from ..workarounds import count, where
from .characters import bytes_of

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED, _WRAP = 81, 2**64


@dataclass(frozen=True)
class _Texts:
    words: Tensor
    """The 8 bytes from each byte on."""
    start: Tensor
    size: Tensor

    def first(self, offset: int = 0) -> Tensor:
        return self.words[self.start + offset]

    def last(self, count: int) -> Tensor:
        return self.words[self.start + self.size - count]

    @property
    def length(self) -> Tensor:
        return self.size.to(UINT64)

    @property
    def mul(self) -> Tensor:
        return self.length * 2 + _K2


def fingerprint(cells: Tensor) -> Tensor:
    of_empty = filled(cells.shape(), _K2, UINT64)
    return patched(of_empty, ~cells.equals(""), lambda rows: _of_texts(cells[rows]))


def _of_texts(cells: Tensor) -> Tensor:
    data, splits = bytes_of(cells)
    words, sizes = op("Pad", data, [0, 8]).to(UINT64), sizes_of(splits) - 1
    for width in (1, 2, 4):
        words = words[:-width] | (words[width:] << 8 * width)
    result, least = filled(cells.shape(), 0, UINT64), 1

    def hashed(method: Callable[[_Texts], Tensor]) -> Callable[[Tensor], Tensor]:
        return lambda rows: method(_Texts(words, splits[rows], sizes[rows]))

    for most, method in _BY_SIZE.items():
        result = patched(result, (sizes >= least) & (sizes <= most), hashed(method))
        least = most + 1
    return result


def _rotate(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) | (x << 64 - bits)


def _mix(x: Tensor) -> Tensor:
    return x ^ (x >> 47)


def _hash16(u: Tensor, v: Tensor, mul: Tensor) -> Tensor:
    return _mix((v ^ _mix((u ^ v) * mul)) * mul) * mul


def _to_3(s: _Texts) -> Tensor:
    a, b, c = (word & 255 for word in (s.first(), s.words[s.start + s.size / 2], s.last(1)))
    return _mix(((a + (b << 8)) * _K2) ^ ((s.length + (c << 2)) * _K0)) * _K2


def _to_7(s: _Texts) -> Tensor:
    return _hash16(s.length + ((s.first() & 0xFFFFFFFF) << 3), s.last(4) & 0xFFFFFFFF, s.mul)


def _to_16(s: _Texts) -> Tensor:
    a, b, mul = s.first() + _K2, s.last(8), s.mul
    return _hash16(_rotate(b, 37) * mul + a, (_rotate(a, 25) + b) * mul, mul)


def _ends(s: _Texts, k: int) -> tuple[Tensor, Tensor, Tensor]:
    a, b, c, d = s.first() * k, s.first(8), s.last(8) * s.mul, s.last(16) * _K2
    y = _rotate(a + b, 43) + _rotate(c, 30) + d
    return a, y, _hash16(y, a + _rotate(b + _K2, 18) + c, s.mul)


def _to_64(s: _Texts) -> Tensor:
    (a, y, z), mul = _ends(s, _K2), s.mul
    e, f, g, h = s.first(16) * mul, s.first(24), (y + s.last(32)) * mul, (z + s.last(24)) * mul
    return _hash16(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, mul)


def _block(s: _Texts, start: Tensor, mul: Tensor | int, k: int, *state: Tensor) -> list[Tensor]:
    """Takes 64 bytes into the state."""
    word = [s.words[start + offset] for offset in range(0, 64, 8)]

    def weak(own: list[Tensor], a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        a = a + own[0]
        more = a + own[1] + own[2]
        return more + own[3], _rotate(b + a + own[3], 21) + _rotate(more, 44) + a

    x, y, z, v0, v1, w0, w1 = state
    x = (_rotate(x + y + v0 + word[1], 37) * mul) ^ (w1 * k)
    y = _rotate(y + v1 + word[6], 42) * mul + v0 * k + word[5]
    z = _rotate(z + w0, 33) * mul
    return [z, y, x, *weak(word[:4], v1 * mul, x + w0), *weak(word[4:], z + w1, y + word[2])]


def _longer(s: _Texts) -> Tensor:
    blocks = (s.size - 1) / 64

    def step(number: Tensor, *old: Tensor) -> list[Tensor]:
        has_more = number < blocks
        new = _block(s, where(has_more, s.start + number * 64, s.start), _K1, 1, *old)
        kept = (where(has_more, a, b) for a, b in zip(new, old, strict=True))
        return [count(number + 1 < blocks, [0]) > 0, *kept]

    zero, y0 = s.length * 0, (_SEED * _K1 + 113) % _WRAP
    z0 = _mix(zero + (y0 * _K2 + 113) % _WRAP) * _K2
    first = [s.first() + _SEED * _K2 % _WRAP, zero + y0, z0, zero, zero, zero, zero]
    x, y, z, v0, v1, w0, w1 = loop(True, first, step)
    mul, w0 = ((z & 255) << 1) + _K1, w0 + ((s.length - 1) & 63)
    state = x, y, z, v0 + w0, v1, w0 * 2 + v0, w1
    x, y, z, v0, v1, w0, w1 = _block(s, s.start + s.size - 64, mul, 9, *state)
    return _hash16(_hash16(v0, w0, mul) + _mix(y) * _K0 + z, _hash16(v1, w1, mul) + x, mul)


_BY_SIZE: dict[int, Callable[[_Texts], Tensor]] = {
    **{3: _to_3, 7: _to_7, 16: _to_16, 32: lambda s: _ends(s, _K1)[2]},
    **{64: _to_64, END: _longer},
}
