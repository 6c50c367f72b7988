const ascending = (values) => values.toSorted((a, b) => a - b)

export const sum = (values) => values.reduce((total, value) => total + value, 0)

export function median(values) {
  const sorted = ascending(values)
  const middle = (sorted.length - 1) / 2
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2
}

export const range = (values) => [Math.min(...values), Math.max(...values)]

/**
 * A confidence interval of at least 95% for the median, from the sign test, so it assumes no distribution.
 * Fewer than six values cannot give that confidence, and get their whole range.
 */
export function medianInterval(values) {
  const sorted = ascending(values)
  const count = sorted.length
  let trimmed = 0
  let chance = 0.5 ** count
  let tail = chance
  for (;;) {
    chance *= (count - trimmed) / (trimmed + 1)
    tail += chance
    if (tail > 0.025) return [sorted[trimmed], sorted[count - 1 - trimmed]]
    trimmed++
  }
}

export const formatSpan = ([low, high], digits = 0) => `${low.toFixed(digits)} to ${high.toFixed(digits)}`
