import { fileURLToPath } from 'node:url'

/** A contender is a script in servers/ that listens on loopback at `PORT`. */
export function contender(name, file) {
  return { name, script: fileURLToPath(new URL(`../servers/${file}`, import.meta.url)) }
}

export const BARE = contender('bare node:http', 'bare.js')
export const LAMEDUCK = contender('lameduck', 'lameduck.js')
export const PRELOAD = {
  ...contender('lameduck/register', 'preloaded.js'),
  nodeFlags: ['--import', import.meta.resolve('lameduck/register')],
}
export const LAMEDUCK_CALLING = contender('lameduck, after an outgoing call', 'lameduck-calling.js')

export const PEERS = [
  contender('@godaddy/terminus', 'terminus.js'),
  contender('lightship', 'lightship.js'),
  contender('http-terminator', 'http-terminator.js'),
  contender('http-graceful-shutdown', 'http-graceful-shutdown.js'),
]

export const CONTENDERS = [LAMEDUCK, BARE, ...PEERS]
export const PEER_PACKAGES = PEERS.map(({ name }) => name)

/** Keeps the contenders that `BENCH_SUBJECTS` names, such as `lameduck,lightship`. If it is unset, all are kept. */
export function selected(contenders) {
  if (!process.env.BENCH_SUBJECTS) return contenders
  const wanted = process.env.BENCH_SUBJECTS.toLowerCase().split(',')
  const kept = contenders.filter(({ name }) => wanted.some((part) => name.toLowerCase().includes(part.trim())))
  if (kept.length > 0) return kept
  throw new Error(`BENCH_SUBJECTS matches none of: ${contenders.map(({ name }) => name).join('; ')}`)
}
