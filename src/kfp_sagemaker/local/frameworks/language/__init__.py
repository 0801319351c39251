"""Stands in for AWS's vLLM and LMI images, with a real model on the CPU.

`launching` prepares the command in the service, and the rest runs in the server's own process. The modules
named `vllm_*` and `lmi_*` have each image's settings and routes. Both drive an `Engine`, as LMI drives vLLM.
Only `transformers_model` imports PyTorch, so all else can be tested with any `Model`.
"""
