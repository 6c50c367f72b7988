import { Screen, type Style } from '../../terminal/screen.js'
import { clip } from '../../terminal/text.js'
import type { Observer } from '../drill.js'
import type { Setup } from '../result.js'
import type { ReplicaFacts, Step } from '../timeline.js'
import { describeConditions, describeExit, describeRehearsal, describeTarget } from './wording.js'

/** Prints a line for each step and, on a terminal only, a status line that each tick redraws. */
interface ProgressPrinter extends Observer {
  end(): void
}

const ERASE_LINE = '\r\x1b[2K'

/** After this many crashes, a line is printed only at each 10% of the crashes. */
const CRASHES_IN_DETAIL = 3

const STYLES: Partial<Record<Step, Style>> = { signalled: 'yellow', killed: 'red', crashed: 'yellow' }

export function createProgress(stream: NodeJS.WriteStream, setup: Setup): ProgressPrinter {
  const screen = new Screen(stream)
  let status = ''
  let crashes = 0
  let ended = false

  function print(lines: string[], nextStatus = status): void {
    if (ended) return
    stream.write((status ? ERASE_LINE : '') + lines.map((line) => `${line}\n`).join('') + nextStatus)
    status = nextStatus
  }

  function shouldPrint(step: Step, { at }: ReplicaFacts): boolean {
    if (step === 'crashed') {
      return crashes <= CRASHES_IN_DETAIL || crashes === setup.kills || crashes % Math.ceil(setup.kills / 10) === 0
    }
    return at.crashed === undefined && crashes <= CRASHES_IN_DETAIL
  }

  function describe(step: Step, replica: ReplicaFacts): string {
    const worker = setup.target.kind === 'worker'
    const descriptions: Record<Step, string> = {
      started: worker || setup.target.kind === 'image' ? 'starting' : `starting, with PORT=${replica.port}`,
      ready: replica.readyPath ? `ready at ${replica.readyPath}` : worker ? 'running' : 'listening',
      stopping: 'told to stop',
      signalled: `sent ${setup.stopSignal}`,
      removed: 'removed from the router',
      killed: 'sent SIGKILL: the grace period is over',
      crashed: `sent SIGKILL (${crashes} of ${setup.kills})`,
      exited: describeExit(replica),
    }
    return descriptions[step]
  }

  print([
    ...screen.paragraph(`Rehearsing ${describeRehearsal(setup)} of: ${describeTarget(setup)}`, { style: 'bold' }),
    ...screen.paragraph(describeConditions(setup), { style: 'dim' }),
    '',
  ])

  return {
    step(step, replica) {
      if (step === 'crashed') crashes++
      if (!shouldPrint(step, replica)) return
      const lead = `${seconds(replica.at[step] ?? 0)}  replica ${replica.id}  `
      print(screen.paragraph(describe(step, replica), { lead, style: STYLES[step] }))
    },
    note(text) {
      print(screen.paragraph(text, { lead: ' '.repeat(9), style: 'cyan' }))
    },
    tick({ elapsed, sent, failed }) {
      if (!screen.interactive) return
      const kills = setup.kills > 0 ? `, kill ${crashes} of ${setup.kills}` : ''
      // A line that reaches the edge wraps, and then only its end could be erased.
      const line = clip(`${seconds(elapsed)}  ${sent} sent, ${failed} failed${kills}`, screen.width - 1)
      print([], screen.paint(failed > 0 ? 'red' : 'dim', line))
    },
    end() {
      print([], '')
      ended = true
    },
  }
}

function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)}s`.padStart(7)
}
