"""A language model reads its prompt in one process, and writes its answer in another.

The first keeps its KV cache in pages, in no order, as a server does. The second reads the pages that it needs
in one request, and never sees the prompt. This needs torch and transformers, and downloads 270 MB.
"""

import json
import multiprocessing
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import xfer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "My cat is called Marmalade, and she is eleven years old. Write a sentence about her name and age."
NEW_TOKENS = 24
PAGE = 16  # tokens
POOL = 32  # pages, for the keys and for the values of each layer
PATIENCE = 600


def load_model():
    torch.set_num_threads(1)  # so that every process adds in the same order
    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def pool_of(agent, config, pages):
    """Returns a tensor of [layer and kind, page, token, head, channel], and the table of its pages."""
    shape = 2 * config.num_hidden_layers, pages, PAGE, config.num_key_value_heads, config.head_dim
    pool = agent.allocate(shape, torch.float32)
    return pool.array, xfer.Table(pool, pool.array[0, 0].nbytes)


def generate(model, cache, token):
    tokens = [token]
    while len(tokens) < NEW_TOKENS:
        logits = model(torch.tensor([tokens[-1:]]), past_key_values=cache).logits
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def decode(address):
    model = load_model()
    with xfer.Agent() as agent, agent.connect(address) as prefill:
        description, exported = prefill.recv().wait(PATIENCE).parts
        work = json.loads(bytes(description))
        pool, table = pool_of(agent, model.config, len(work["pages"]))
        wanted = torch.arange(len(pool))[:, None] * POOL + torch.tensor(work["pages"])
        read = prefill.import_table(exported).get(table, wanted.flatten()).wait(PATIENCE)
        print(f"read {read.length} bytes in {table.blocks} pages, by the method {read.method}")

        cache = DynamicCache()
        states = pool.flatten(1, 2)[:, None, : work["length"]].transpose(2, 3)
        for layer, (keys, values) in enumerate(states.unflatten(0, (-1, 2))):
            cache.update(keys, values, layer)
        prefill.send(torch.tensor(generate(model, cache, work["token"]))).wait(PATIENCE)


def prefill(agent, model, prompt):
    """Returns the answer of the other process, and the one that this process gives alone."""
    output, length = model(prompt, use_cache=True), prompt.shape[1]
    token = int(output.logits[0, -1].argmax())
    pool, table = pool_of(agent, model.config, POOL)
    pages = torch.randperm(POOL)[: -(-length // PAGE)]
    places = (pages[:, None] * PAGE + torch.arange(PAGE)).flatten()[:length]
    states = [state[0] for layer in output.past_key_values.layers for state in (layer.keys, layer.values)]
    pool.flatten(1, 2)[:, places] = torch.stack(states).transpose(1, 2)

    decoder, answer = agent.accept(PATIENCE), torch.zeros(NEW_TOKENS, dtype=torch.int64)
    work = {"pages": pages.tolist(), "length": length, "token": token}
    decoder.send([json.dumps(work).encode(), table.export()])
    decoder.recv(answer, exact=True).wait(PATIENCE)
    return answer.tolist(), generate(model, output.past_key_values, token)


def main():
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), load_model()
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    with xfer.Agent() as agent:
        multiprocessing.get_context("spawn").Process(target=decode, args=[agent.address]).start()
        apart, alone = prefill(agent, model, prompt["input_ids"])
    print(f"apart: {tokenizer.decode(apart)!r}\nalone: {tokenizer.decode(alone)!r}")
    if apart != alone:
        sys.exit("the tokens differ")
    print("the same tokens")


if __name__ == "__main__":
    main()
