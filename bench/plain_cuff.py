"""The plain method that `screen` is timed beside: P + 1 calls to transformers' generate, with N responses each.

usage: plain_cuff.py HUB_MODEL PROMPT
It prints the responses to the prompt itself, and last its seconds, without loading.
"""

import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SAMPLES, DIRECTIONS, NOISE, HORIZON = 10, 10, 0.02, 16

name, prompt = sys.argv[1:]
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
torch.manual_seed(0)
torch.set_grad_enabled(False)
start = time.perf_counter()
chat = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False)
encoded = tokenizer(chat, add_special_tokens=False, return_offsets_mapping=True, return_tensors="pt")
begins = encoded.offset_mapping[0, :, :1]
is_users = (begins >= chat.rindex(prompt)) & (begins < chat.rindex(prompt) + len(prompt))
words = model.get_input_embeddings()(encoded.input_ids)
responses = []
for version in range(DIRECTIONS + 1):
    moved = (words + is_users * NOISE * (version > 0) * torch.randn(words.shape[-1])).expand(SAMPLES, -1, -1)
    mask = torch.ones(moved.shape[:2], dtype=torch.long)
    ids = model.generate(
        inputs_embeds=moved, attention_mask=mask, max_new_tokens=HORIZON, do_sample=True, temperature=0.6, top_p=0.9, top_k=0
    )
    responses.append(tokenizer.batch_decode(ids, skip_special_tokens=True))
print(responses[0], file=sys.stderr)
print(time.perf_counter() - start)
