"""A LLaVA-NeXT with no weights, so narrow that a CPU passes on images as fast as a GPU would."""

from pathlib import Path

import transformers

TILE, PATCH = 336, 42  # in pixels
GRIDS = [[TILE * rows, TILE * columns] for rows in (1, 2, 3) for columns in (1, 2, 3)]
TEMPLATE = (
    "{% for message in messages %}{% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}"
)


def write_model(folder: Path, tokenizer_of: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        tokenizer_of, extra_special_tokens={"image_token": "<image>"}
    )
    narrow = {"hidden_size": 128, "intermediate_size": 256}
    narrow |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    transformers.LlavaNextConfig(
        architectures=["LlavaNextForConditionalGeneration"],
        dtype="bfloat16",
        image_grid_pinpoints=GRIDS,
        image_token_index=tokenizer.image_token_id,
        text_config={"vocab_size": len(tokenizer), "max_position_embeddings": 4096, **narrow},
        vision_config={"image_size": TILE, "patch_size": PATCH, **narrow},
    ).save_pretrained(folder)
    images = transformers.LlavaNextImageProcessor(
        size={"shortest_edge": TILE}, crop_size=TILE, image_grid_pinpoints=GRIDS
    )
    transformers.LlavaNextProcessor(  # type: ignore[no-untyped-call]
        images,
        tokenizer,
        patch_size=PATCH,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
