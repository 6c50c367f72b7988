import { imageName } from './link/images/known.js'
import type { CheckResult } from './result.js'
import { mayBeProduction, purposeOfStack } from './rules/purpose.js'
import { timelineOf } from './timeline.js'
import type { Workload, WorkloadContainer } from './workload.js'

/** A fact that the rules need and the files do not show. */
export interface Unknown {
  readonly what: string
  /** Tells the user how to supply the fact. */
  readonly fix: string
}

const GRACE: Unknown = {
  what: 'the grace period',
  fix: 'Write it as a plain value, or pipe the rendered file to lameduck check -.',
}
const PRE_STOP: Unknown = {
  what: "the preStop hook's length",
  fix: 'Make the hook a sleep of a plain number of seconds.',
}
const COMMAND: Unknown = {
  what: 'what is run',
  fix: 'Check a folder that also holds its Dockerfile, in a folder named after the image, or state its command.',
}
const APP_TIMEOUT: Unknown = {
  what: "the app's own timeout",
  fix: 'Include its source and state the timeout as a plain value, or measure the stop with lameduck drill.',
}
const LAMEDUCK_LOADED: Unknown = {
  what: 'whether the app loads lameduck',
  fix: 'Start it with node --import lameduck/register, or have node run a file here that imports createLifecycle.',
}
const PUBLIC_IMAGE: Unknown = {
  what: 'how its public image stops',
  fix: 'Measure the stop with lameduck drill --image, or leave the file out with --exclude.',
}

/**
 * Lists what is unknown of a workload, which is nothing if it was fully judged. A job is not expected to drain, so its
 * app need not be known.
 */
export function unknownsOf(workload: Workload): Unknown[] {
  const apps = workload.job ? [] : workload.containers.filter(({ role }) => role === 'app')
  const { grace, preStop } = timelineOf(workload)
  const own = apps.filter((container) => !isUnseenPublicImage(container))
  return [
    grace.how === 'unknown' && GRACE,
    preStop?.how === 'unknown' && PRE_STOP,
    own.length < apps.length && PUBLIC_IMAGE,
    own.some(({ signalPath }) => !signalPath?.length) && COMMAND,
    own.some(({ app }) => app?.isAssumed) && LAMEDUCK_LOADED,
    own.some(
      ({ app }) =>
        !app?.shutdown || [app.shutdown, ...app.waits.map(({ time }) => time)].some(({ how }) => how === 'unknown'),
    ) && APP_TIMEOUT,
  ].filter((each) => each !== false)
}

/** The user cannot be asked for the Dockerfile or the source of a public image, such as a database's. */
function isUnseenPublicImage({ image = '', build, signalPath, app }: WorkloadContainer): boolean {
  return imageName(image).isPublic && !build && !signalPath?.length && !app
}

/**
 * Whether no deployment was judged. A Dockerfile or a development stack says nothing of a deployment that was skipped
 * beside it. Beside a chart or another tool's deployment, a Compose file is most often for development, so it counts
 * only if its path names production.
 */
export function judgedNothing({ workloads, skipped }: CheckResult): boolean {
  const deploysOtherwise = skipped.some(({ kind }) => kind === 'template' || kind === 'unsupported')
  const isDeployment = (each: Workload) =>
    each.platform === 'compose'
      ? mayBeProduction(each) && (!deploysOtherwise || purposeOfStack(each) === 'production')
      : each.platform !== 'image'
  const skipsDeployment = skipped.some(({ kind }) => kind !== 'unlisted')
  return workloads.length === 0 || (skipsDeployment && !workloads.some(isDeployment))
}
