// The float64 functions that the reference's operations share.
#pragma once

#include "tests/kernels/reference_variants.h"

namespace lorafleet::kernels {

double dot(const double* a, const double* b, int count);
// As many values as the norm has weights.
void normalize(model::NormKind kind, double epsilon, const NormWeights& norm, double* values);
double activate(model::Activation activation, double x);
void softmax(std::vector<double>& scores);
std::vector<double> times(const ModuleWeights& weights, const double* in);

}  // namespace lorafleet::kernels
