"""Takes selected calls through their evaluators to the sinks. Every command scores through here."""

from spanscore.scoring.scorer import Deliver, Scorer, Watcher

__all__ = ["Deliver", "Scorer", "Watcher"]
