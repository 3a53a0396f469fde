"""Members' predictions whose truth is known, as (training part, test part)."""

import numpy as np
from scipy.special import softmax

TEST_ROWS = 4000


class Classes:
    """Labels drawn from known log odds, and members that see those through noise."""

    def __init__(self, rows, n_classes, seed=0, rarity=0.0):
        self.rng, self.rows, self.n_classes = np.random.default_rng(seed), rows, n_classes
        self.signal = 2 * self.rng.normal(size=(rows + TEST_ROWS, n_classes))
        self.base = rarity * (np.arange(n_classes) == 0)
        self.y = (self.signal + self.base + self.rng.gumbel(size=self.signal.shape)).argmax(axis=1)

    def logits(self, noise=0.0):
        return (self.signal + 2 * noise * self.rng.normal(size=self.signal.shape)) / (
            1 + noise**2
        ) + self.base

    def member(self, kind="probability", noise=0.0, sharpness=1.0):
        logits = sharpness * self.logits(noise)
        if kind == "label":
            return logits.argmax(axis=1, keepdims=True).astype(float)
        if kind == "value":
            return softmax(logits, axis=1) @ np.arange(self.n_classes)[:, None]
        if kind == "score":
            return logits if self.n_classes > 2 else np.diff(logits)
        return softmax(logits, axis=1)[:, -1 if self.n_classes == 2 else 0 :]

    def noise(self):
        return self.rng.permutation(self.member())

    def loss(self, probabilities):
        """Log loss on the test rows, which are the last ones."""
        p = probabilities[-TEST_ROWS:]
        p = np.hstack([1 - p, p]) if p.shape[1] == 1 else p
        return -np.log(p[np.arange(TEST_ROWS), self.y[-TEST_ROWS:]].clip(1e-15)).mean()


def layout(blocks, kinds="probability"):
    kinds = [kinds] * len(blocks) if isinstance(kinds, str) else kinds
    return tuple((f"m{n}", kind, block.shape[1]) for n, (kind, block) in enumerate(zip(kinds, blocks)))


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y)[-TEST_ROWS:] ** 2))
