import { createHash } from 'node:crypto'

/** Numbers from 0 up to 1. */
export type Random = () => number

const MODULUS = 2 ** 31 - 1

/** Each `purpose` gets a sequence of its own, so that the timing of one cannot shift another. */
export function seededRandom(seed: number, purpose: string): Random {
  let state = (createHash('sha256').update(`${seed} ${purpose}`).digest().readUInt32BE() % (MODULUS - 1)) + 1
  return () => {
    state = (state * 48_271) % MODULUS
    return (state - 1) / (MODULUS - 1)
  }
}
