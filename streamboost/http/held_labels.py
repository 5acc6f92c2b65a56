"""Labels of a class that has yet to persist. A file is read ahead to tell it from a stray, but requests cannot be."""

import msgspec

from streamboost.aliases import Record, Value
from streamboost.encoding.classes import STRAY, LabelEncoder
from streamboost.runtime.checkpoint import RunState

MAX_HELD, MAX_BYTES = 1000, 4096  # labels, and of each. All are dead letters too


def _text(message: Record) -> str:
    return msgspec.json.encode(message).decode()


class HeldLabels:
    """Whole messages, by the key of their id. They change only by what the journal holds, so a restart finds them."""

    def __init__(self, state: RunState) -> None:
        self.state, self.messages = state, dict(state.held_labels)

    def has(self, key: int, message: Record) -> bool:
        return key in self.messages and self.messages[key] == _text(message)

    def follow(self, key: int, message: Record, label: Value, refusal: str | None, labels: LabelEncoder) -> bool:
        """Hear how a label fared, and return whether it is held. One unlike the classes is a mistake, and is not."""
        is_stray = refusal is not None and STRAY in refusal and labels.resembles_classes(label)
        if is_held := is_stray and len(text := _text(message)) <= MAX_BYTES:
            self.messages[key] = text
            if len(self.messages) > MAX_HELD:
                del self.messages[next(iter(self.messages))]
        elif self.has(key, message):
            del self.messages[key]
            self.state.set_aside -= 1
        elif refusal or self.messages.pop(key, None) is None:  # a corrected label takes its place
            return False
        self.state.held_labels = list(self.messages.items())
        return is_held

    def all(self) -> list[Record]:
        return list(map(msgspec.json.decode, self.messages.values()))
