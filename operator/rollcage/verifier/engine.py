"""A Hugging Face sequence-classification model, run with transformers."""

from rollcage.errors import RollcageError


class InputRefused(RollcageError):
    """The model cannot score this text whole. It is never truncated to fit."""


class Engine:
    def __init__(self, model: str, allow_cpu: bool) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        on_gpu = torch.cuda.is_available()
        if not on_gpu and not allow_cpu:
            raise RollcageError("No GPU answers, and the pool does not have allowCpu: true.")
        self.name, self.device = model, "cuda" if on_gpu else "cpu"
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(model)
            self._model, loading = AutoModelForSequenceClassification.from_pretrained(
                model, dtype=torch.bfloat16 if on_gpu else torch.float32, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            # On one line: the last line of the log becomes the pool's condition.
            raise RollcageError(f"Cannot load {model}: {' '.join(str(error).split())}") from error
        if missing := sorted(loading["missing_keys"]):
            raise RollcageError(
                f"{model} has no trained classification head, so its scores would be random. "
                f"It lacks {', '.join(missing[:4])}."
            )
        self._model.to(self.device).eval()
        positions = getattr(self._model.config, "max_position_embeddings", None)
        self.max_tokens: int = min(filter(None, (self._tokenizer.model_max_length, positions)))

    def classify(self, text: str, activation: bool) -> list[float]:
        """The logits, or with `activation` the probabilities."""
        import torch

        tokens = self._tokenizer(text, return_tensors="pt", verbose=False)
        if not 0 < (length := tokens["input_ids"].shape[1]) <= self.max_tokens:
            raise InputRefused(f"{length} tokens, and {self.name} takes 1 to {self.max_tokens}")
        with torch.inference_mode():
            logits = self._model(**tokens.to(self.device)).logits[0].float()
        if activation:
            logits = logits.sigmoid() if len(logits) == 1 else logits.softmax(0)
        return [float(value) for value in logits]
