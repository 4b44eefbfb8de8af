"""vLLM's own command line, for a machine on which its engine could not run. It needs vLLM's Python."""

from vllm.entrypoints.cli.main import main
from vllm.platforms.cpu import CpuPlatform

if __name__ == "__main__":
    # It sets up the engine, and asks for kernels that the wheel lacks. No engine runs here.
    CpuPlatform.check_and_update_config = lambda *_: None
    main()
