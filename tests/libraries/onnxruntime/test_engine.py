"""The engine onnxruntime, with its library's own converter."""

from tests.libraries.engines import assert_sample_fails_only_as_is_known, assert_shows_its_fault, findings_of


def test_a_sample_of_models_fails_only_as_is_known():
    assert_sample_fails_only_as_is_known("onnxruntime-genai", "llama", "gemma2", "olmo")


@findings_of("onnxruntime")
def test_a_finding_still_shows_its_fault(script):
    assert_shows_its_fault(script)
