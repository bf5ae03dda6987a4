"""SentencePiece's scores decide how llama.cpp joins letters, so a GGUF file must keep them."""

import gguf
import sentencepiece

from tests.checkpoints.models.ggufs import write_gguf
from tests.model_helpers import diff_as_model, staged_model


def test_a_changed_score_is_another_tokenizer(tmp_path):
    folder = staged_model(tmp_path, "llama")[1] / "checkpoint"
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    ids = range(len(pieces))

    def differences(name, scores):
        def extend(writer):
            writer.add_tokenizer_model("llama")
            writer.add_token_list([*map(pieces.id_to_piece, ids)])
            is_special = (pieces.is_control(each) or pieces.is_unknown(each) for each in ids)
            writer.add_token_types(
                [gguf.TokenType.CONTROL if each else gguf.TokenType.NORMAL for each in is_special]
            )
            writer.add_token_scores(scores)

        found = diff_as_model(folder, write_gguf(folder, tmp_path / name, extend=extend))["different_values"]
        return [key for key in found if key.startswith("tokenizer/")]

    scores = [*map(pieces.get_score, ids)]
    assert differences("right.gguf", scores) == []
    assert differences("wrong.gguf", [*scores[:-1], 1.0]) == ["tokenizer/scores"]
