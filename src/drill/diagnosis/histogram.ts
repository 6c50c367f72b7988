const LOG_BUCKET_RATIO = Math.log(1.01)
const BUCKETS = 2048

/** Counts latencies in constant memory. A percentile is too high by at most 1% plus 0.01 ms. */
export class Histogram {
  readonly #counts = new Uint32Array(BUCKETS)
  #total = 0
  #max = 0

  add(ms: number): void {
    const bucket = Math.min(Math.ceil(Math.log1p(Math.max(ms, 0)) / LOG_BUCKET_RATIO), BUCKETS - 1)
    this.#counts[bucket] = (this.#counts[bucket] ?? 0) + 1
    this.#total++
    this.#max = Math.max(this.#max, ms)
  }

  percentile(share: number): number | undefined {
    if (this.#total === 0) return undefined
    let left = Math.ceil(this.#total * share)
    const bucket = this.#counts.findIndex((count) => {
      left -= count
      return left <= 0
    })
    return Math.min(Math.expm1(bucket * LOG_BUCKET_RATIO), this.#max)
  }
}
