"""The run report's charts, as data URIs."""

import base64
from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from densa.grading.terms import CATEGORIES
from densa_training.evaluation.metrics import Prediction, arrays, confidence_bins
from densa_training.fit.loop import Epoch


def _axes(title: str, x: str, y: str) -> Axes:
    axes = Figure((3.7, 3.4), layout="constrained").add_subplot(title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _uri(axes: Axes) -> str:
    figure, content = axes.get_figure(root=True), BytesIO()
    assert figure
    figure.savefig(content, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def roc_and_calibration(predictions: Sequence[Prediction]) -> Mapping[str, str]:
    labels, probabilities = arrays(predictions)
    roc = _axes("ROC, each class against the rest", "False positive rate", "True positive rate")
    for category in CATEGORIES:
        if 0 < (positive := labels == category.rank).sum() < len(labels):
            roc.plot(*roc_curve(positive, probabilities[:, category.rank])[:2], label=category)
    bins = confidence_bins(probabilities.max(1))
    bins = bins[:, bins.any(0)]
    sizes = bins.sum(0)
    curve = probabilities.max(1) @ bins / sizes, (probabilities.argmax(1) == labels) @ bins / sizes
    calibration = _axes("Calibration (area: cases)", "Stated probability", "Share right")
    calibration.plot(*curve)
    calibration.scatter(*curve, s=400 * sizes / sizes.sum())
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    roc.legend(frameon=False)
    return {"ROC curves": _uri(roc), "Calibration curve": _uri(calibration)}


def learning(histories: Sequence[Sequence[Epoch]]) -> Mapping[str, str]:
    charts = {}
    for measure in ("training_loss", "validation_loss", "validation_accuracy"):
        title = measure.replace("_", " ").capitalize()
        axes = _axes(title, "Epoch", "")
        for number, history in enumerate(histories, 1):
            values = [getattr(epoch, measure) for epoch in history]
            axes.plot(np.arange(len(values)) + 1, values, ".-", label=f"fold {number}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False)
        charts[title] = _uri(axes)
    return charts
