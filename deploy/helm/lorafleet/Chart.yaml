apiVersion: v2
name: lorafleet
description: Serves many LoRA fine-tunes of one language model through OpenAI's API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [lora, llm, inference]
