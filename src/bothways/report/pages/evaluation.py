"""The page of `bothways evaluate`."""

from typing import Any

from bothways.evaluation.evaluate.result import Evaluation, SurveyEvaluation
from bothways.report.diagnosis import NO_LABEL, select_classes
from bothways.report.evaluation import describe_evaluation, format_metrics
from bothways.report.pages.diagnosis import build_diagnosis
from bothways.report.pages.page import Page


def build_page(result: Evaluation | SurveyEvaluation) -> Page:
    questions = result.questions if isinstance(result, SurveyEvaluation) else {"": result}
    title = result.title if isinstance(result, SurveyEvaluation) else None
    models = " and ".join(dict.fromkeys(evaluation.model for evaluation in questions.values()))
    values = {"questions": [_build_question(name, evaluation) for name, evaluation in questions.items()]}
    return Page("evaluation.html", title or "Evaluation", models, "bothways.evaluate", values)


def _build_question(name: str, evaluation: Evaluation) -> dict[str, Any]:
    """`name` is empty for a classifier that is not part of a survey."""
    classes = [label or NO_LABEL for label in evaluation.classes]
    row_numbers = [index + 1 for index in evaluation.row_indices]
    return {
        "name": name,
        "evaluation": evaluation,
        "findings": list(describe_evaluation(evaluation)),
        "metrics": format_metrics(evaluation),
        "classes": select_classes(evaluation.per_class),
        "diagnosis": build_diagnosis(evaluation.outcomes, classes, evaluation.texts, row_numbers),
    }
