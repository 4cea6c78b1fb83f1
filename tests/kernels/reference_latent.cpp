// Latent attention with nothing absorbed: every position's keys and values are made in full.
#include <algorithm>

#include "tests/kernels/reference.h"
#include "tests/kernels/reference_math.h"

namespace lorafleet::kernels {

using model::NormSite;

void Reference::store_latents(int layer, const LinearWeights& weights, Grid y) {
  const model::LatentAttention& latent = spec_.latent;
  Grid queries(y.rows, latent.query_rank);
  for (int row = 0; row < y.rows; ++row) {
    const auto norm = [&](const NormWeights& base, NormSite site, double* values) {
      normalize(model::NormKind::kRms, 1e-6F, norm_of(row, base, layer, site), values);
    };
    double* cached = y.row(row) + latent.query_rank;
    if (latent.query_rank > 0) norm(weights.query_norm, NormSite::kQuery, y.row(row));
    norm(weights.key_norm, NormSite::kKey, cached);
    rotate(places_[row], cached + latent.kv_rank);
    std::copy_n(y.row(row), queries.cols, queries.row(row));
    cache(layer, places_[row], {cached, y.row(row + 1)});
  }
  buffers_[Buffer::kQueryLatent] = std::move(queries);
}

void Reference::latent_attention(int layer, const LinearWeights& kv_up) {
  Grid queries = buffers_.at(Buffer::kQueries);
  const int rotary_dim = spec_.rope.rotary_dim;
  const int plain_dim = spec_.head_dim - rotary_dim;
  const int value_dim = spec_.value_dim();
  Grid out(queries.rows, spec_.heads * value_dim);
  for (const Segment& segment : batch_.segments) {
    const ModuleWeights up = merged(kv_up.parts[0], segment, {layer, model::Module::kKvUp, 0});
    std::map<int, std::vector<std::vector<double>>> made;  // Slot, position: each head's key and value.
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      const auto& cached = kv_.at({places_[row].slot, layer});
      auto& heads = made[places_[row].slot];
      std::vector<double> weights(places_[row].position + 1);
      while (heads.size() < weights.size()) heads.push_back(times(up, cached[heads.size()].data()));
      for (int head = 0; head < spec_.heads; ++head) {
        double* query = queries.row(row) + head * spec_.head_dim;
        rotate(places_[row], query + plain_dim);
        const int key = head * (plain_dim + value_dim);
        for (size_t i = 0; i < weights.size(); ++i) {
          weights[i] = spec_.layers[layer].attention_scale *
                       (dot(query, &heads[i][key], plain_dim) +
                        dot(query + plain_dim, &cached[i][spec_.latent.kv_rank], rotary_dim));
        }
        softmax(weights);
        for (size_t i = 0; i < weights.size(); ++i) {
          for (int col = 0; col < value_dim; ++col)
            out.row(row)[head * value_dim + col] += weights[i] * heads[i][key + plain_dim + col];
        }
      }
    }
  }
  buffers_[Buffer::kAttended] = std::move(out);
}

}  // namespace lorafleet::kernels
