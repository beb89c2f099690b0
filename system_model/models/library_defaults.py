"""What transformers takes for the keys that a config leaves out, in the families that have a default for every size.

Where a key has aliases, its default stands under the one that is read last.
"""

DEEPSEEK_V4 = {
    "vocab_size": 129280, "hidden_size": 4096, "num_hidden_layers": 43, "max_position_embeddings": 1048576,
    "num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512, "sliding_window": 128,
    "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024,
    "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512,
    "num_local_experts": 256, "num_experts_per_tok": 6, "n_shared_experts": 1, "intermediate_size": 2048,
    "hc_mult": 4, "mtp_num_hidden_layers": 1,
}  # fmt: skip
MINIMAX_M3 = {
    "vocab_size": 200064, "hidden_size": 6144, "num_hidden_layers": 60, "max_position_embeddings": 524288,
    "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128,
    "num_local_experts": 128, "num_experts_per_tok": 4, "use_routing_bias": True,
    "intermediate_size": 3072, "intermediate_size_mlp": 12288, "shared_intermediate_size": 3072,
}  # fmt: skip
KIMI_LINEAR = {
    "vocab_size": 163840, "hidden_size": 2304, "num_hidden_layers": 27, "max_position_embeddings": 1048576,
    "num_attention_heads": 32, "q_lora_rank": None, "kv_lora_rank": 512,
    "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "num_local_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1, "use_routing_bias": True,
    "intermediate_size": 9216, "moe_intermediate_size": 1024, "first_k_dense_replace": 1,
}  # fmt: skip
GLM5_NEXT = {
    "vocab_size": 154880, "hidden_size": 4096, "num_hidden_layers": 45, "max_position_embeddings": 1048576,
    "num_attention_heads": 64, "q_lora_rank": 1536, "kv_lora_rank": 512,
    "qk_nope_head_dim": 256, "qk_rope_head_dim": 0, "v_head_dim": 256, "linear_num_heads": 64,
    "index_n_heads": 32, "index_head_dim": 128, "index_topk": 2048, "index_kpool": 16,
    "num_local_experts": 288, "num_experts_per_tok": 8, "n_shared_experts": 1, "use_routing_bias": True,
    "intermediate_size": 12288, "moe_intermediate_size": 2048, "first_k_dense_replace": 3, "hc_mult": 4,
}  # fmt: skip
MIMO_V2 = {
    "vocab_size": 152576, "hidden_size": 4096, "num_hidden_layers": 48, "max_position_embeddings": 131072,
    "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128, "sliding_window": 129,
    "num_local_experts": 256, "num_experts_per_tok": 8, "use_routing_bias": True,
    "intermediate_size": 16384, "moe_intermediate_size": 2048, "first_k_dense_replace": 1,
}  # fmt: skip
