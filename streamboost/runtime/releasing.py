"""When a learner publishes its frozen predictor, and which one.

A challenger is frozen, and stands while the learner goes on. The labels that come meanwhile, which neither it nor the
predictor in service has learned, decide whether it goes out. If none are coming, as when a run ends, the latest labels
have to do.

Wrong labels favour a model that has learned wrong labels. So when the one in service suddenly fails, the challenger
must also show skill of its own: nothing predicts labels that have been shuffled or zeroed. Labels whose classes have
traded names can be predicted, but the one in service gives them away: it is as good as ever with the names put back.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Protocol

import numpy as np
from kafka.errors import TopicAuthorizationFailedError

from streamboost.errors import ModelFileError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.publishing import ModelPath, ModelPublisher, ModelTopic, in_service, objection
from streamboost.model.challenge import Challenger, Trial, is_clearly_worse, skill
from streamboost.model.model import Model
from streamboost.model.predictor import Predictor
from streamboost.runtime.checkpoint import InService
from streamboost.runtime.loop import Run
from streamboost.runtime.scarcity import ScarcityTest
from streamboost.storage.locations import locate

log = logging.getLogger("streamboost")

MIN_LABELS, MAX_LABELS = 200, 2000  # of a trial. With the most, it need not wait for --publish-seconds
SKILLED, UNSKILLED = 0.2, 0.05
UPSET = 2.0  # standard errors
REGAINED = 0.75  # of the incumbent's skill, by putting swapped classes back. A new concept gives back less
COLLAPSE, MIN_EXPECTED = 10, 5  # times fewer labels of the other classes than usual, where so many were due
HALF_LIFE = 5000  # labels, so that a trial which straddles the start of wrong labels does not excuse the rest
MAX_DOUBT_SECONDS = 2 * 86_400


class ReleaseGate:
    def __init__(self, incumbent: Predictor | None, known: InService) -> None:
        self.incumbent, self.known = incumbent, known
        self.scarcity_tests = [ScarcityTest(*each) for each in enumerate(known.scarcity)]

    def objection(self, model: Model, challenger: Predictor, n_labels: int, are_unseen: bool) -> str | None:
        """Why the challenger must stay back, judging by so many of the latest labels. If not, it is the incumbent."""
        trial = Trial.of_latest(model, min(max(n_labels, MIN_LABELS), MAX_LABELS))
        new, constant, counts = trial.losses(challenger), trial.constant_losses(), trial.class_counts()
        if (incumbent := self.incumbent) and incumbent.task == challenger.task:
            old = trial.losses(incumbent)
            if self.known.version != incumbent.version:  # as after a rollback
                self.known.version, self.known.skill, self.known.doubted_at = incumbent.version, 0.0, None
                self._forget_scarcity()
            is_scarce = self._is_a_class_scarce(trial, new if are_unseen else None)
            on = f"the last {len(new):,} labels"
            if is_clearly_worse(new, old):
                return f"its loss on {on} is {new.mean():.4g}, against {old.mean():.4g} for {incumbent.version}"
            if self._are_all_alike(counts):
                doubt = "are nearly all of one class"
            elif self._are_swapped(trial, old, constant):
                doubt = f"fit {incumbent.version} with their classes swapped"
            elif self._is_upset(old, constant) and not self._is_borne_out(skill(new, constant), trial, old, are_unseen):
                doubt = f"contradict {incumbent.version}"
            elif is_scarce:
                doubt = "have only about half as many of one class as usual"
            else:
                doubt = None
            if doubt:
                self.known.doubted_at = self.known.doubted_at or time.time()
                if time.time() < self.known.doubted_at + MAX_DOUBT_SECONDS:
                    return f"{on} {doubt}, and may be wrong"
                self.known.skill, self.known.class_counts = 0.0, []
                self._forget_scarcity()
        kept = 0.5 ** (n_labels / HALF_LIFE) if incumbent else 0.0
        pairs = zip_longest(self.known.class_counts, counts.tolist(), fillvalue=0)
        self.known.class_counts = [kept * before + now * min(n_labels / len(new), 1) for before, now in pairs]
        self.incumbent, self.known.version, self.known.doubted_at = challenger, challenger.version, None
        self.known.skill = max(skill(new, constant) if len(new) >= MIN_LABELS else 0.0, kept * self.known.skill)
        return None

    def _are_all_alike(self, counts: np.ndarray) -> bool:
        """This needs no skill of the incumbent, so it guards a weak model and a rare class too."""
        if sum(usual := self.known.class_counts) < MAX_LABELS:
            return False
        commonest = int(counts.argmax())
        expected = counts.sum() * (1 - sum(usual[commonest : commonest + 1]) / sum(usual))
        return bool(expected >= MIN_EXPECTED and counts.sum() - counts[commonest] < expected / COLLAPSE)

    def _is_a_class_scarce(self, trial: Trial, unseen: np.ndarray | None) -> bool:
        assert self.incumbent
        usual = self.known.class_counts
        if not (len(trial.model.classes or ()) == len(usual) == 2 and sum(usual) >= MAX_LABELS):
            return False
        return sum(each.is_scarce(trial, self.incumbent, usual, unseen) for each in self.scarcity_tests) > 0

    def _forget_scarcity(self) -> None:
        for each in self.known.scarcity:
            each.evidence = 0.0

    def _are_swapped(self, trial: Trial, old: np.ndarray, constant: np.ndarray) -> bool:
        assert self.incumbent
        if self.known.skill < UNSKILLED or (mended := trial.unswapped(self.incumbent)) is None:
            return False
        losses = mended.losses(self.incumbent)
        return is_clearly_worse(old, losses) and not is_clearly_worse(
            losses, constant * (1 - REGAINED * self.known.skill)
        )

    def _is_upset(self, losses: np.ndarray, constant: np.ndarray) -> bool:
        """Whether the incumbent has clearly lost half of a good skill, over the trial or at its end."""
        expected, parts = constant * (1 - self.known.skill / 2), (slice(None), slice(-MIN_LABELS, None))
        return self.known.skill >= SKILLED and any(
            is_clearly_worse(losses[part], expected[part], UPSET) for part in parts
        )

    def _is_borne_out(self, new_skill: float, trial: Trial, old: np.ndarray, are_unseen: bool) -> bool:
        """Labels that the challenger has learned prove less, and nothing if they are the old ones turned round."""
        if are_unseen:
            return new_skill >= UNSKILLED
        assert self.incumbent
        return new_skill >= self.known.skill / 2 and not is_clearly_worse(
            old, trial.mismatched().losses(self.incumbent)
        )


@dataclass
class Outlet:
    send: Callable[[Predictor], None]
    incumbent: str  # the version that workers get from it, until this run has replaced that
    has_worked: bool = False


class Publishing(Protocol):
    """The options of `consume` and `serve` that say where predictors go, and how often."""

    @property
    def publish(self) -> str | None: ...

    @property
    def publish_seconds(self) -> float: ...

    @property
    def model_topic(self) -> str | None: ...


class Releases:
    """Takes a run's predictors through the gate to its outlets: a topic, a path, or both."""

    def __init__(self, run: Run, settings: Publishing, cluster: Cluster | None) -> None:
        self.run, self.interval, self.is_resumed = run, settings.publish_seconds, run.model is not None
        self.outlets, self.gate = list[Outlet](), ReleaseGate(None, run.state.in_service)
        if cluster and (topic := settings.model_topic):
            self._add_outlet(ModelPublisher(cluster, topic).publish, partial(ModelTopic, cluster, topic))
        if settings.publish is not None:
            path = locate(settings.publish)
            self._add_outlet(lambda each: each.save(path), partial(ModelPath, path))
        self.n_published = self.n_held_back = self.n_untrained = 0
        self.challenger: Challenger | None = None
        self.judged = ""  # the last version that was judged on labels which it had learned
        self.due, self.learned, self.learned_at = 0.0, run.model.n_learned if run.model else 0, -math.inf

    def _add_outlet(self, send: Callable[[Predictor], None], open_feed: Callable[[], ModelTopic | ModelPath]) -> None:
        predictor = None
        try:
            predictor, _ = in_service(open_feed().history())
        except FileNotFoundError:
            pass
        except TopicAuthorizationFailedError:
            log.warning("may not read the model topic, so this run's first model goes out unchallenged")
        self.outlets.append(Outlet(send, predictor.version if predictor else ""))
        self.gate.incumbent = self.gate.incumbent or predictor

    def counts(self) -> dict[str, int]:
        counts = {"published": self.n_published, "held_back": self.n_held_back, "refused": self.n_untrained}
        return {f"models_{name}": count for name, count in counts.items() if self.outlets}

    def publish_if_due(self) -> None:
        if not (self.outlets and (model := self.run.model) and (learned := model.n_learned)):
            return
        now = time.monotonic()
        if learned != self.learned:
            self.learned, self.learned_at = learned, now
        self._try_challenger(model, MIN_LABELS if now >= self.due else MAX_LABELS)
        if now < self.due or model.version == self.judged:
            return
        if now >= self.learned_at + self.interval or not self.gate.incumbent:
            self.due = now + self.interval
            self._release_latest(model)
        elif not self.challenger:
            self.challenger, self.due = Challenger(model), now + self.interval

    def publish_last(self) -> None:
        """At the end of a run."""
        if self.outlets and (model := self.run.model) and model.n_learned:
            self._try_challenger(model, MIN_LABELS)
            self._release_latest(model)

    def _try_challenger(self, model: Model, min_labels: int) -> None:
        if self.challenger and (n_labels := model.n_learned - self.challenger.predictor.n_learned) >= min_labels:
            challenger, self.challenger = self.challenger, None
            self._release(model, challenger, n_labels, are_unseen=True)

    def _release_latest(self, model: Model) -> None:
        if model.version == self.judged:
            return
        self.judged, latest, incumbent = model.version, Challenger(model), self.gate.incumbent
        n_news = model.n_learned - incumbent.n_learned if incumbent else 0
        is_out = self._release(model, latest, n_news if n_news > 0 else MAX_LABELS, are_unseen=False)
        self.challenger = None if is_out else latest  # the next labels may yet bear it out

    def _release(self, model: Model, challenger: Challenger, n_labels: int, are_unseen: bool) -> bool:
        predictor = challenger.predictor
        if not (outlets := [outlet for outlet in self.outlets if self._is_trained(predictor, outlet)]):
            return False
        if reason := self.gate.objection(model, predictor, n_labels, are_unseen):
            self.n_held_back += 1
            log.warning("held back the model %s, because %s", predictor.version, reason)
            return False
        for outlet in outlets:
            outlet.incumbent = ""
        # After the checkpoint, or a crash could make one version name two models.
        self.run.unsaved = True
        self.run.commit(partial(self._send, outlets, challenger))
        return True

    def _is_trained(self, challenger: Predictor, outlet: Outlet) -> bool:
        """Publishing wipes out the model before, so a worker that starts later could not refuse this one."""
        if reason := objection(challenger.version, outlet.incumbent, may_be_rollback=self.is_resumed):
            self.n_untrained += 1
            log.warning("not published, because %s. If the checkpoint was lost, restore it", reason)
        return not reason

    def _send(self, outlets: list[Outlet], challenger: Challenger) -> None:
        predictor, is_out = challenger.completed(), False
        for outlet in outlets:
            try:
                outlet.send(predictor)
            except ModelFileError as error:
                if not outlet.has_worked:
                    raise
                self.judged = ""  # a store that is away is no reason to stop learning
                log.warning("%s. Trying again after --publish-seconds", error)
            else:
                outlet.has_worked = is_out = True
                log.info("published the model %s", predictor.version)
        self.n_published += is_out
