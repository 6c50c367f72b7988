import { formatDuration } from '../../common/duration.js'
import { plural } from '../../common/text.js'
import { lastLines } from '../../terminal/text.js'
import type { DrillResult } from '../result.js'
import type { ReplicaFacts } from '../timeline.js'

const MAX_QUOTED_REPLICAS = 3

function blamedReplicas({ findings }: DrillResult): Set<number | undefined> {
  return new Set(findings.flatMap(({ evidence }) => evidence.map(({ replica }) => replica)))
}

/** Picks at most `limit` items, in order of start. Replicas that a finding names are the last to be left out. */
export function mostRelevant<Item extends { readonly replica: ReplicaFacts }>(
  result: DrillResult,
  items: readonly Item[],
  limit: number,
): Item[] {
  const blamed = blamedReplicas(result)
  const rank = ({ replica }: Item) => (blamed.has(replica.id) ? 0 : 1)
  return items
    .toSorted((a, b) => rank(a) - rank(b))
    .slice(0, limit)
    .sort((a, b) => a.replica.id - b.replica.id)
}

export interface Quote {
  readonly title: string
  readonly lines: readonly string[]
}

/**
 * Quotes the last output of the first few replicas that a finding names, and of the deploy command of a failed drill.
 */
export function quotedOutput(result: DrillResult, count: number): Quote[] {
  const { replicas, deploy } = result.timeline
  const blamed = blamedReplicas(result)
  const sources = replicas
    .filter(({ id }) => blamed.has(id))
    .map(({ id, output }) => ({ name: `replica ${id}`, output }))
  if (deploy && result.verdict === 'fail') sources.push({ name: 'the deploy command', output: deploy.output })
  return sources
    .filter(({ output }) => output.trim() !== '')
    .slice(0, MAX_QUOTED_REPLICAS)
    .map(({ name, output }) => ({ title: `Last output of ${name}`, lines: lastLines(output, count) }))
}

interface CrashTotals {
  readonly count: number
  readonly inFlight: number
  readonly recovered: number
  readonly medianRecovery: number | undefined
  readonly longestRecovery: number | undefined
}

export function crashTotals({ crashes }: DrillResult): CrashTotals {
  const times = crashes.flatMap(({ recoveredAfter }) => recoveredAfter ?? []).sort((a, b) => a - b)
  return {
    count: crashes.length,
    inFlight: crashes.reduce((sum, { inFlight }) => sum + inFlight, 0),
    recovered: times.length,
    medianRecovery: times[Math.floor((times.length - 1) / 2)],
    longestRecovery: times.at(-1),
  }
}

export function describeCrashes(result: DrillResult): string[] {
  const { count, inFlight, recovered, medianRecovery, longestRecovery } = crashTotals(result)
  const kills = plural(count, 'SIGKILL')
  if (result.setup.target.kind === 'worker') return [`${kills}.`]
  const sentences = [`${kills}, with ${plural(inFlight, 'request')} in flight.`]
  if (medianRecovery !== undefined && longestRecovery !== undefined) {
    sentences.push(
      `Time to recover: median ${formatDuration(medianRecovery)}, longest ${formatDuration(longestRecovery)}.`,
    )
  }
  if (recovered < count) sentences.push(`After ${count - recovered} of them, the successor answered no request.`)
  return sentences
}
