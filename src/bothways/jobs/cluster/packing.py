"""`SerializedPredictor`: what a worker needs to answer one question. It holds no model."""

from typing import NamedTuple

from bothways.checkpoint.storage import CheckpointFiles, deserialize_state, serialize_state
from bothways.inference.predictor import Predictor
from bothways.jobs.answering import QuestionPredictor
from bothways.training.loader import PredictorLoader, SharedModel


class SerializedPredictor(NamedTuple):
    """Each checkpoint has its model's fingerprint, by which a worker checks the model that it loads."""

    predictor: CheckpointFiles
    word_count: int
    teacher: CheckpointFiles | None = None
    marks_source: bool = False

    @classmethod
    def pack(cls, question_predictor: QuestionPredictor) -> "SerializedPredictor":
        teacher = serialize_state(question_predictor.teacher.export_state()) if question_predictor.teacher else None
        return cls(
            serialize_state(question_predictor.predictor.export_state()),
            question_predictor.word_count,
            teacher,
            question_predictor.marks_source,
        )

    def unpack(self, device: str, models: SharedModel) -> QuestionPredictor:
        def load_predictor(files: CheckpointFiles) -> Predictor:
            state = deserialize_state(files.__getitem__)
            return PredictorLoader(state.config, state=state, device=device, shared_model=models).load_predictor()

        teacher = load_predictor(self.teacher) if self.teacher else None
        return QuestionPredictor(load_predictor(self.predictor), self.word_count, teacher, self.marks_source)
