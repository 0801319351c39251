"""Tests a model against the checks and the live model, and says what it found."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kfp_sagemaker.core.errors import ServiceError, quoted
from kfp_sagemaker.operations.releasing.agreement import agree
from kfp_sagemaker.operations.releasing.asking import Answer, Respondent
from kfp_sagemaker.operations.releasing.questions import Question
from kfp_sagemaker.operations.serving.language_formats import missed_expectation
from kfp_sagemaker.report.release import Findings, ModelFigures

log = logging.getLogger(__name__)

# A model that times out takes a minute for each request, and the temporary endpoint is billed meanwhile.
_REPLAY_SECONDS = 1800
_FAILURES_SHOWN = 5
# The errors with which a server refuses a request's ContentType or Accept.
_REFUSED_HEADER = ("status 406", "status 415")


class ModelFaultError(ServiceError):
    """The new model is to blame for the failure, so its version is rejected."""


@dataclass(frozen=True)
class _Exchange:
    question: Question
    new: Answer
    live: Answer | None

    @property
    def is_regression(self) -> bool:
        """Whether the new model failed a captured request that the live one answers."""
        is_excused = self.live is not None and bool(self.live.error)
        return self.question.is_captured and bool(self.new.error) and not is_excused

    @property
    def may_be_ill_put(self) -> bool:
        """Whether the new model's error may be the request's fault, so that it says nothing of the model."""
        if self.live and not self.live.error:
            return False
        is_shared = self.live is not None and self.live.error == self.new.error
        return is_shared or self.new.error in _REFUSED_HEADER

    @property
    def agrees(self) -> bool | None:
        """None if there are no two replies. A captured reply stands in for one that the live model fails."""
        reference = self.live if self.live and not self.live.error else self.question.captured_reply
        return None if self.new.error or reference is None else agree(reference.body, self.new.body)


@dataclass
class Examination:
    """The questions that both models were asked, and their answers.

    Attributes:
        live: None if there is no live model to compare with.
    """

    new: Respondent
    live: Respondent | None
    _exchanges: list[_Exchange] = field(default_factory=list)

    def conduct(self, checks: Sequence[Question], captured: Sequence[Question]) -> None:
        """Asks the checks and, unless one of them fails, the captured requests."""
        self._exchanges += map(self._exchange, checks)
        if self._failed_checks():
            return
        clock = self.new.aws.clock
        deadline = clock.now() + _REPLAY_SECONDS
        for done, question in enumerate(captured, 1):
            self._exchanges.append(self._exchange(question))
            if clock.now() > deadline and done < len(captured):
                log.warning("The replay reached its time limit after %d of %d requests.", done, len(captured))
                break

    def _exchange(self, question: Question) -> _Exchange:
        live = self.live.ask(question) if self.live else None
        if self.live and live and live.error and question.is_captured and question.accept:
            # The header is only our guess, and some servers refuse the type that they answer in by default.
            question = replace(question, accept="")
            live = self.live.ask(question)
        return _Exchange(question, self.new.ask(question), live)

    def findings(self) -> Findings:
        replayed = [each for each in self._exchanges if each.question.is_captured]
        verdicts = _verdicts(replayed) or _verdicts(self._exchanges)
        return Findings(
            checks=len(self._exchanges) - len(replayed),
            failed_checks=len(self._failed_checks()),
            replayed=len(replayed),
            regressions=sum(each.is_regression for each in replayed),
            compared=len(verdicts),
            agreed=sum(verdicts),
            new=_figures([each.new for each in self._exchanges]),
            live=_figures([each.live for each in self._exchanges if each.live]),
        )

    def require_pass(self, min_agreement: float) -> None:
        """Raises ModelFaultError if the model has failed, and ServiceError if the answers prove nothing."""
        found = self.findings()
        if failed := self._failed_checks():
            summary = f"The new model failed {len(failed)} of {found.checks} checks."
            lines = [summary, *(_in_words(*each) for each in list(failed.items())[:_FAILURES_SHOWN])]
            if not all(each.may_be_ill_put for each in failed.values()):
                raise ModelFaultError("\n".join(lines))
            types = ", ".join(sorted({each.question.content_type for each in failed.values()}))
            remedy = f"The checks may be at fault. Look at their body, accept and content_type ({types})."
            raise ServiceError("\n".join([*lines, remedy]))
        if found.regressions:
            kinds = Counter(each.new.error for each in self._exchanges if each.is_regression)
            listed = ", ".join(f"{count} with {kind}" for kind, count in kinds.most_common())
            raise ModelFaultError(
                f"The new model failed {found.regressions} of {found.replayed} replayed requests that the "
                f"live one answered: {listed}."
            )
        if found.new.requests and found.new.errors == found.new.requests:
            raise ServiceError(
                f"Both models failed all {found.replayed} replayed requests, so nothing shows that the new "
                "one works. Give checks."
            )
        if not (self.live and min_agreement):
            return
        if found.agreement is None:
            raise ServiceError(
                "min_agreement cannot be measured, since there is no request that both models answered. "
                "Give checks that the live model answers, widen replay_since, or set min_agreement to 0."
            )
        if found.agreement < min_agreement:
            raise ModelFaultError(
                f"The new model agreed with the live one on {found.agreed} of {found.compared} replies "
                f"({found.agreement:.1%}), and min_agreement is {min_agreement:g}."
            )

    def answered(self) -> list[Question]:
        """The captured requests that the new model answered, as it was asked them."""
        return [each.question for each in self._exchanges if each.question.is_captured and not each.new.error]

    def _failed_checks(self) -> dict[int, _Exchange]:
        """By their numbers, from 1."""
        return {
            number: each
            for number, each in enumerate(self._exchanges, 1)
            if not each.question.is_captured and _fault_in(each.new, each.question)
        }


def _in_words(number: int, check: _Exchange) -> str:
    also = " The live model fails it too." if check.live and _fault_in(check.live, check.question) else ""
    return f"  Check {number}: {_fault_in(check.new, check.question)}{also}"


def _fault_in(answer: Answer, question: Question) -> str:
    """Why an answer fails its question, or "". It is safe to show."""
    if answer.error:
        return f"{answer.error}. {answer.detail[:1000]}".strip()
    reply = answer.body.decode(errors="replace")
    # The second test undoes JSON's escapes, in which a server may write any letter outside ASCII.
    if question.expect.encode() not in answer.body and missed_expectation(reply, question.expect):
        return f"the reply {quoted(reply, limit=200)} does not contain {quoted(question.expect)}."
    return ""


def _verdicts(exchanges: Sequence[_Exchange]) -> list[bool]:
    return [verdict for each in exchanges if (verdict := each.agrees) is not None]


def _figures(answers: Sequence[Answer]) -> ModelFigures:
    seconds = sorted(each.seconds for each in answers if not each.error)

    def milliseconds(share: float) -> float:
        return round(1000 * seconds[math.ceil(share * len(seconds)) - 1], 1) if seconds else 0

    return ModelFigures(len(answers), len(answers) - len(seconds), milliseconds(0.5), milliseconds(0.95))
