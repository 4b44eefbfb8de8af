"""Has a real engine judge our grammars. `.ci/steps/grammars` runs it.

    judge_grammars.py xgrammar structural_tag|spelled_structural_tag
    judge_grammars.py llama.cpp LIBLLAMA GGUF

Each line of the input is a case: a grammar in each dialect, with outputs that it must accept and must reject. An output
is a list of ids: one for each byte, then the end of the turn, then the case's other special tokens.
"""

import ctypes
import importlib.metadata
import json
import math
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

END = 256

Case = dict[str, Any]
Accepts = Callable[[list[int]], bool]


def compile_for_xgrammar(dialect: str, case: Case) -> Accepts:
    import xgrammar

    tokens = [bytes([byte]) for byte in range(END)] + [special.encode() for special in case["specials"]]
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(tokens, stop_token_ids=[END]), max_threads=1)
    # vLLM first checks a tag without a tokenizer.
    xgrammar.Grammar.from_structural_tag(case[dialect])
    grammar = compiler.compile_structural_tag(case[dialect])
    mask = xgrammar.allocate_token_bitmask(1, len(tokens))
    words = mask.numpy()[0]

    def accepts(ids: list[int]) -> bool:
        matcher = xgrammar.GrammarMatcher(grammar)
        for token in [*ids, END]:
            matcher.fill_next_token_bitmask(mask)
            if not (int(words[token // 32]) >> token % 32 & 1 and matcher.accept_token(token)):
                return False
        return True

    return accepts


class Candidate(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int32), ("logit", ctypes.c_float), ("p", ctypes.c_float))


class Candidates(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.POINTER(Candidate)),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    )


class ModelParams(ctypes.Structure):
    """Only passed from one function to another, so it need only be large enough."""

    _fields_ = (("bytes", ctypes.c_uint64 * 64),)


class Handle(ctypes.c_void_p):
    """ctypes turns a plain pointer into an int, but leaves a subclass as it is."""


class LlamaCpp:
    """The grammar sampler of llama.cpp, over the vocabulary of a real model."""

    def __init__(self, library: str, gguf: str) -> None:
        self.lib = lib = ctypes.CDLL(library)
        lib.llama_model_default_params.restype = ModelParams
        for function in (lib.llama_model_load_from_file, lib.llama_model_get_vocab, lib.llama_sampler_init_grammar):
            function.restype = Handle
        lib.llama_backend_init()
        model = lib.llama_model_load_from_file(gguf.encode(), lib.llama_model_default_params())
        if not model:
            sys.exit(f"llama.cpp cannot load {gguf}")
        self.vocabulary = lib.llama_model_get_vocab(model)
        pieces = [self.piece(token) for token in range(lib.llama_vocab_n_tokens(self.vocabulary))]
        single = {piece[0]: token for token, piece in enumerate(pieces) if len(piece) == 1}
        spare = [token for token, piece in enumerate(pieces) if piece.startswith(b"<|unused")]
        self.ids = [*(single[byte] for byte in range(END)), lib.llama_vocab_eos(self.vocabulary), *spare]

    def piece(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(256)
        size = self.lib.llama_token_to_piece(self.vocabulary, token, buffer, len(buffer), 0, True)
        return buffer.raw[:size]

    def compile(self, case: Case) -> Accepts:
        grammar, tokens = re.subn(r"<\[(\d+)\]>", lambda found: f"<[{self.ids[int(found[1])]}]>", case["gbnf"])
        if tokens:
            # The spare tokens do not spell the markers that they stand for, so free text would take them.
            case["bad"] = []

        def accepts(ids: list[int]) -> bool:
            sampler = self.lib.llama_sampler_init_grammar(self.vocabulary, grammar.encode(), b"root")
            if not sampler:
                sys.exit(f"llama.cpp cannot parse a grammar for {case['name']}")
            verdict = all(self.takes(sampler, self.ids[token]) for token in [*ids, END])
            self.lib.llama_sampler_free(sampler)
            return verdict

        return accepts

    def takes(self, sampler: Handle, token: int) -> bool:
        candidate = Candidate(token, 0, 0)
        self.lib.llama_sampler_apply(sampler, ctypes.byref(Candidates(ctypes.pointer(candidate), 1, -1, False)))
        if is_allowed := math.isfinite(candidate.logit):
            self.lib.llama_sampler_accept(sampler, token)
        return is_allowed


def main() -> None:
    engine, *arguments = sys.argv[1:]
    compile_case: Callable[[Case], Accepts]
    if engine == "xgrammar":
        compile_case = partial(compile_for_xgrammar, arguments[0])
        engine = f"xgrammar {importlib.metadata.version('xgrammar')}, {arguments[0]}"
    else:
        compile_case = LlamaCpp(*arguments).compile
    grammars = outputs = wrong = 0
    for line in sys.stdin:
        case = json.loads(line)
        grammars += 1
        try:
            accepts = compile_case(case)
        except RuntimeError as error:
            wrong += 1
            print(f"{case['name']}: the grammar is refused: {error}")
            continue
        for kind in ("good", "bad"):
            for ids in case[kind]:
                outputs += 1
                if accepts(ids) != (kind == "good"):
                    wrong += 1
                    text = b"".join(bytes([i]) if i < END else case["specials"][i - END].encode() for i in ids)
                    print(f"{case['name']}: wrong verdict on the {kind} output {text!r}")
    print(f"{engine}: {grammars} grammars, {outputs} outputs, {wrong} wrong verdicts")
    sys.exit(wrong > 0 or outputs == 0)


if __name__ == "__main__":
    main()
