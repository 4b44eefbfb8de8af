"""Shows pictures to SmolVLM on a real llama-server, through tokenweir and the official SDKs.

Usage: check_images.py TOKENWEIR LLAMA_SERVER FOLDER [--reads]

write_smolvlm.py makes the folder. Any weights must give the logprobs of llama-server's own chat route. With --reads,
which needs the real weights, the model must instead read each picture's word.
"""

import base64
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import anthropic
import openai

IMAGES = Path(__file__).parent.parent / "crates/tokenweir/tests/images"
MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}
QUESTION = "What word is written?"
# A prompt that is partly cached adds its sums up in another order.
TOLERANCE = 0.001
SETTINGS: dict[str, Any] = {"model": "smolvlm", "temperature": 0}


class Answer(NamedTuple):
    text: str
    prompt_tokens: int
    logprobs: list[float]

    def is_like(self, other: "Answer") -> bool:
        gaps = (abs(own - others) for own, others in zip(self.logprobs, other.logprobs, strict=False))
        return self.prompt_tokens == other.prompt_tokens and max(gaps) < TOLERANCE


def encoded(name: str) -> str:
    return base64.b64encode((IMAGES / name).read_bytes()).decode()


def data_url(name: str) -> str:
    return f"data:{MEDIA_TYPES[Path(name).suffix]};base64,{encoded(name)}"


def chat(url: str, *names: str, question: str = QUESTION) -> Answer:
    images = [{"type": "image_url", "image_url": {"url": data_url(name)}} for name in names]
    messages: Any = [{"role": "user", "content": [{"type": "text", "text": question}, *images]}]
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    reply = client.chat.completions.create(messages=messages, max_tokens=6, logprobs=True, top_logprobs=3, **SETTINGS)
    choice = reply.choices[0]
    logprobs = [top.logprob for token in choice.logprobs.content for top in token.top_logprobs]
    return Answer(choice.message.content, reply.usage.prompt_tokens, logprobs)


def responses(url: str, name: str) -> Answer:
    content = [{"type": "input_text", "text": QUESTION}, {"type": "input_image", "image_url": data_url(name)}]
    items: Any = [{"role": "user", "content": content}]
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    with client.responses.stream(input=items, max_output_tokens=6, **SETTINGS) as stream:
        reply: Any = list(stream)[-1]
    return Answer(reply.response.output_text, reply.response.usage.input_tokens, [])


def messages(url: str, name: str) -> Answer:
    source = {"type": "base64", "media_type": MEDIA_TYPES[Path(name).suffix], "data": encoded(name)}
    content = [{"type": "text", "text": QUESTION}, {"type": "image", "source": source}]
    turns: Any = [{"role": "user", "content": content}]
    client = anthropic.Anthropic(base_url=url, api_key="none")
    with client.messages.stream(model="smolvlm", messages=turns, max_tokens=6, extra_body=SETTINGS) as stream:
        text, usage = stream.get_final_text(), stream.get_final_message().usage
    return Answer(text, usage.input_tokens + (usage.cache_read_input_tokens or 0), [])


def check_logprobs(ours: str, theirs: str) -> None:
    for names in [["river.png"], ["stone.jpg", "cloud.gif"]]:
        through_us, directly = chat(ours, *names), chat(theirs, *names)
        assert through_us.is_like(directly), (names, through_us, directly)
    river = chat(ours, "river.png")
    assert not river.is_like(chat(ours, "cloud.gif")), "another picture must give other logprobs"
    assert river.is_like(chat(ours, "river.webp")), "a lossless WebP has the same pixels"
    for ask in [responses, messages]:
        answer = ask(ours, "river.png")
        assert (answer.text, answer.prompt_tokens) == (river.text, river.prompt_tokens), (answer, river)

    # As text each takes several tokens, and what follows a NUL is not cut off.
    for typed in ["<end_of_utterance>", "<image>", "\0 and more"]:
        answer = chat(ours, "river.png", question=QUESTION + typed)
        assert answer.prompt_tokens >= river.prompt_tokens + 3, (typed, answer)
    print("The logprobs are those of llama-server's chat route.")


def check_reading(ours: str) -> None:
    apis: list[Callable[[str, str], Answer]] = [chat, responses, messages]
    for ask, name in zip(apis, ["river.png", "stone.webp", "cloud.gif"], strict=True):
        answer = ask(ours, name)
        print(f"{ask.__name__}, {name}: {answer.text!r} after {answer.prompt_tokens} tokens")
        assert Path(name).stem in answer.text.lower()


@contextmanager
def running(*command: str | Path) -> Iterator[str]:
    """Runs a server on a free port, and gives its URL once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log)
        try:
            yield healthy(f"http://127.0.0.1:{port}", server)
        except BaseException:
            log.seek(0)
            sys.stderr.writelines(log.readlines()[-20:])
            raise
        finally:
            server.kill()
            server.wait()


def healthy(url: str, server: "subprocess.Popen[bytes]") -> str:
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
            return url
        time.sleep(0.1)
    raise RuntimeError(f"{server.args!r} did not start")


def main(tokenweir: str, llama_server: str, folder: str, *flags: str) -> None:
    files = ["--model", f"{folder}/model.gguf", "--mmproj", f"{folder}/mmproj.gguf"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        running(llama_server, *files, "--ctx-size", "2048", "--threads", "1", "--no-warmup") as theirs,
        running(
            *[tokenweir, "serve", folder, "--served-model-name", "smolvlm"],
            *["--engine", f"llama.cpp={theirs}", "--store", f"{scratch}/store.db"],
        ) as ours,
    ):
        if "--reads" in flags:
            check_reading(ours)
        else:
            check_logprobs(ours, theirs)


if __name__ == "__main__":
    main(*sys.argv[1:])
