import { channel } from 'node:diagnostics_channel'
import { setTimeout as sleep } from 'node:timers/promises'

/** 5 s is what terminus advises, lightship's default, and lameduck's floor on Kubernetes. */
export const DRAIN_DELAY = Number(process.env.DRAIN_DELAY_MS ?? 5000)
/** For work in flight after the delay: most of what is left of Kubernetes' 30 s. */
export const FINISH_TIMEOUT = 20_000

export function reportDrainEnded() {
  channel('bench:drain-ended').publish({})
}

export async function waitOutDelay() {
  await sleep(DRAIN_DELAY)
  reportDrainEnded()
}
