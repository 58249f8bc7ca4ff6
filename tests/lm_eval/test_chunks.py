from itertools import chain

from bothways.lm_eval.chunks import MAX_CHUNK_CHARACTERS, iter_chunks


def test_chunks_are_bounded_and_sorted():
    contexts = [f"{'examples ' * 200}{number * 7919 % 2500}" for number in range(2500)]
    texts = [(context, choice) for choice in "ABCD" for context in contexts]
    chunks = list(iter_chunks(texts, new_tokens=10**9))
    assert [texts[index] for index in chain(*chunks)] == sorted(texts)
    sizes = [sum(len(texts[index][0]) + 1 for index in chunk) for chunk in chunks]
    assert 0.99 * MAX_CHUNK_CHARACTERS < min(sizes[:-1]) <= max(sizes) <= MAX_CHUNK_CHARACTERS


def test_chunks_count_only_unshared_text_and_keep_choices_together():
    def get_sizes(context):
        texts = [(context.format(number), choice) for number in range(100, 1000) for choice in "ABC"]
        return [len(chunk) for chunk in iter_chunks(texts, new_tokens=1000)]

    shared, unshared = get_sizes("x" * 100 + "{}"), get_sizes("{}" + "x" * 100)
    assert len(shared) == 1
    assert len(unshared) > 20
    assert all(size % 3 == 0 for size in unshared)


def test_chunks_accept_documents_of_any_length():
    assert list(iter_chunks([("b" * (MAX_CHUNK_CHARACTERS + 1),), ("",), ("c",)], new_tokens=1)) == [[1], [0], [2]]
    assert list(iter_chunks([], new_tokens=1)) == []
