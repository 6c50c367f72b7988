import { isInit } from '../diagnosis/runtime.js'
import { exitCodeOf } from '../outcomes.js'
import type { Exit, ProcessFacts } from '../timeline.js'
import { childrenOf, describeProcess, hasPendingKill, startTimeOf } from './proc.js'

export interface ProcessNode {
  readonly facts: Omit<ProcessFacts, 'top' | 'survived'>
  readonly children: readonly ProcessNode[]
  isRunning(): boolean
}

/** A process and its descendants, as this machine's /proc shows them. */
export function localProcesses(pid: number, listeners: Set<string>, signal: NodeJS.Signals): ProcessNode | undefined {
  const started = startTimeOf(pid)
  if (started === undefined) return undefined
  return {
    facts: describeProcess(pid, listeners, signal),
    children: childrenOf(pid).flatMap((child) => localProcesses(child, listeners, signal) ?? []),
    // A process with a pending SIGKILL counts as ended, since the moment of its death differs from run to run.
    isRunning: () => !hasPendingKill(pid) && startTimeOf(pid) === started,
  }
}

/** A replica's processes just before its signal, and which of them the signal then failed to end. */
export class ProcessSnapshot {
  readonly facts: ProcessFacts[] = []
  readonly #signal: NodeJS.Signals
  /** A process is `shielded` from the signal if one of its ancestors has no handler that could pass the signal on. */
  readonly #entries: { node: ProcessNode; shielded: boolean; facts: ProcessFacts }[] = []

  constructor(top: ProcessNode | undefined, signal: NodeJS.Signals) {
    this.#signal = signal
    const visit = (node: ProcessNode, shielded: boolean) => {
      const facts = { ...node.facts, top: node === top, survived: false }
      this.facts.push(facts)
      this.#entries.push({ node, shielded, facts })
      // An init waits for signals instead of catching them.
      for (const child of node.children) visit(child, shielded || !(facts.catchesSignal || isInit(facts)))
    }
    if (top) visit(top, false)
  }

  /** Must be called when the top process ends, or before the replica is killed. */
  noteSurvivors(): void {
    for (const { node, facts } of this.#entries) facts.survived ||= node.isRunning()
  }

  /**
   * Works out the survivors under PID 1, whose end makes the kernel kill the other processes before they can be seen. A
   * parent with no handler cannot have passed the signal on, so its descendants must still have been running.
   */
  inferSurvivors(exit: Exit): void {
    // A shell whose trap interrupts its `wait` exits 143 without its child. Only a JVM ends a sound stop that way.
    const gaveUpWaiting = exit === exitCodeOf(this.#signal) && /(sh|^busybox)$/.test(this.facts[0]?.program ?? '')
    for (const { shielded, facts } of this.#entries) {
      facts.survived ||= shielded || (gaveUpWaiting && !facts.top && facts.program !== 'java')
    }
  }
}
