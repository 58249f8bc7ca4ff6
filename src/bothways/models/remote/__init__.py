"""The scorer for a llama.cpp, vLLM or SGLang server."""
