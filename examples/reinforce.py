"""Reinforcement learning with Tinker's SDK: a reply's reward is the share of its tokens that hold a digit."""

import argparse
import os
from statistics import fmean

import tinker

PROMPTS = ("My favourite thing is", "Yesterday we saw", "The answer is", "Here is a list:")
SAMPLES = 8
REPLY_TOKENS = 8


def datum_of(prompt: list[int], reply: tinker.SampledSequence, advantage: float) -> tinker.Datum:
    tokens = prompt + reply.tokens
    skipped = [0.0] * (len(prompt) - 1)
    inputs = {
        "target_tokens": tinker.TensorData(data=tokens[1:], dtype="int64"),
        "logprobs": tinker.TensorData(data=skipped + (reply.logprobs or []), dtype="float32"),
        "advantages": tinker.TensorData(data=skipped + [advantage] * len(reply.tokens), dtype="float32"),
    }
    return tinker.Datum(model_input=tinker.ModelInput.from_ints(tokens[:-1]), loss_fn_inputs=inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default=os.environ.get("LORAFLEET_URL", "http://127.0.0.1:8000"))
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()

    # Without base_url the SDK calls its maker's service. It also wants a key that begins with "tml-".
    key = "tml-" + os.environ.get("LORAFLEET_API_KEY", "none")
    service = tinker.ServiceClient(base_url=options.url, api_key=key)
    base = str(service.get_server_capabilities().supported_models[0].model_name)
    trainer = service.create_lora_training_client(base, rank=8, seed=0).result()
    tokenizer = trainer.get_tokenizer()
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]

    def reward_of(reply: tinker.SampledSequence) -> float:
        return fmean(any(map(str.isdigit, tokenizer.decode([token]))) for token in reply.tokens)

    for step in range(options.steps):
        sampler = trainer.save_weights_and_get_sampling_client().result()
        settings = tinker.SamplingParams(max_tokens=REPLY_TOKENS, seed=step)
        groups = [
            sampler.sample(tinker.ModelInput.from_ints(prompt), SAMPLES, settings) for prompt in prompts
        ]
        data, means = [], []
        for prompt, group in zip(prompts, groups, strict=True):
            replies = group.result().sequences
            means.append(fmean(map(reward_of, replies)))
            data += [datum_of(prompt, reply, reward_of(reply) - means[-1]) for reply in replies]
        print(f"step {step}: reward {fmean(means):.3f}", flush=True)
        trainer.forward_backward(data, "importance_sampling")
        trainer.optim_step(tinker.AdamParams(learning_rate=2e-3)).result()


if __name__ == "__main__":
    main()
