import { randomInt } from 'node:crypto'

/**
 * Measures every subject once a round, one at a time and in a new order, so that drift and a neighbour's
 * after-effects fall on all alike. Resolves to one list of samples for each subject, in the order given.
 */
export async function interleave(subjects, rounds, measure) {
  const samples = subjects.map(() => [])
  for (let round = 0; round < rounds; round++) {
    const waiting = [...subjects.keys()]
    while (waiting.length > 0) {
      const [index] = waiting.splice(randomInt(waiting.length), 1)
      samples[index].push(await measure(subjects[index]))
    }
  }
  return samples
}

/** Runs at most `limit` at a time, and keeps the order. A failure is thrown only once nothing is running. */
export async function mapConcurrently(items, limit, run) {
  const results = []
  const waiting = [...items.entries()]
  async function work() {
    while (waiting.length > 0) {
      const [index, item] = waiting.shift()
      try {
        results[index] = await run(item)
      } catch (error) {
        waiting.length = 0
        throw error
      }
    }
  }
  const outcomes = await Promise.allSettled(Array.from({ length: limit }, work))
  const failure = outcomes.find(({ status }) => status === 'rejected')
  if (failure) throw failure.reason
  return results
}
