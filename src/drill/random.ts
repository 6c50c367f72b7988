import { createHash } from 'node:crypto'

/** Returns a number that is at least 0 and below 1. */
export type Random = () => number

const MODULUS = 2 ** 31 - 1

/** Each `purpose` gets a sequence of its own, so that draws for one purpose cannot shift the numbers of another. */
export function seededRandom(seed: number, purpose: string): Random {
  let state = (createHash('sha256').update(`${seed} ${purpose}`).digest().readUInt32BE() % (MODULUS - 1)) + 1
  return () => {
    state = (state * 48_271) % MODULUS
    return (state - 1) / (MODULUS - 1)
  }
}
