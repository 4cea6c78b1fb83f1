// Bounds on a model's sizes. They lie far above any real model's, and low enough that no product overflows.
#pragma once

namespace lorafleet::model {

inline constexpr int kMaxLayers = 1 << 12;
inline constexpr int kMaxHidden = 1 << 18;
inline constexpr int kMaxIntermediate = 1 << 22;
inline constexpr int kMaxFeatures = 1 << 18;  // Of an expert, or of the query latent.
inline constexpr int kMaxHeads = 1 << 12;
inline constexpr int kMaxHeadSize = 1 << 12;
inline constexpr int kMaxVocab = 1 << 24;
inline constexpr int kMaxPositions = 1 << 27;
inline constexpr int kMaxExperts = 1 << 10;
inline constexpr int kMaxSharedExperts = 64;
inline constexpr int kMaxLatentPart = 1 << 11;  // The KV latent; a head's plain part, rotary part and value.
inline constexpr int kMaxDeltaHeads = 1 << 9;
inline constexpr int kMaxDeltaHeadSize = 1 << 9;
inline constexpr int kMaxDeltaTaps = 8;
inline constexpr int kMaxLayerInput = 1 << 12;

}  // namespace lorafleet::model
