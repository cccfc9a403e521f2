"""From the chosen views' features to each breast's grade."""

from densa.grading.assessment import (
    BreastGrade,
    Grade,
)
from densa.grading.terms import SLOTS, Side, Slot
from densa_worker.inference.model import Features, Model


def grade_breasts(
    features: dict[Slot, Features], model: Model
) -> tuple[dict[Side, BreastGrade], dict[Side, str]]:
    """The breasts that can be graded, and for the others what the model lacks."""
    views, calibration = model.card.architecture.views, model.card.calibration
    breasts, lacking = {}, {}
    for side in Side:
        own = [slot for slot in features if slot[0] is side]
        wanted = [slot for slot in SLOTS if views == len(SLOTS) or slot[0] is side]
        present = [slot for slot in wanted if slot in features]
        if own and len(present) < views:
            missing = ", ".join(" ".join(slot) for slot in wanted if slot not in features)
            lacking[side] = f"model {model.card.name} also needs {missing}"
        elif own:
            logits = model.logits([features[slot] for slot in present])
            alone = (Grade.of(row).score for row in calibration.probabilities(logits))
            breasts[side] = BreastGrade.of(
                calibration.probabilities(logits.mean(0)).tolist(),
                views=[view for _, view in own],
                view_scores=dict(zip((v for _, v in own), alone, strict=True))
                if views == 1
                else {},
            )
    return breasts, lacking
