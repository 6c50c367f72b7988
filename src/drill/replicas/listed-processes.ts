import { basename } from 'node:path'
import { PRELOAD_SPECIFIER } from '../../preload/specifier.js'
import type { ContainerEngine } from '../target.js'
import { callEngine } from './engine.js'
import type { ProcessNode } from './snapshot.js'

const COLUMNS: Record<ContainerEngine, string[]> = { docker: ['-o', 'pid,ppid,args'], podman: ['pid', 'ppid', 'args'] }

/** A container's processes as its engine lists them, for an engine that runs in a virtual machine. */
export async function listedProcesses(engine: ContainerEngine, container: string): Promise<ProcessNode | undefined> {
  const { stdout } = await callEngine(engine, ['top', container, ...COLUMNS[engine]])
  const rows = [...stdout.matchAll(/^\s*(\d+)\s+(\d+)\s+(.*\S)/gm)].map(([, pid, parent, command = '']) => ({
    pid,
    parent,
    command,
  }))
  const nodeOf = ({ pid, command }: (typeof rows)[number]): ProcessNode => ({
    facts: {
      program: basename(command.split(' ')[0] ?? ''),
      command,
      preloaded: PRELOAD_SPECIFIER.test(command),
      // The engine's list does not show these three facts, so they get the values that lead to no finding.
      listens: false,
      catchesSignal: true,
      go: false,
    },
    children: rows.filter(({ parent }) => parent === pid).map(nodeOf),
    isRunning: () => true,
  })
  const top = rows.find(({ parent }) => !rows.some(({ pid }) => pid === parent))
  return top && nodeOf(top)
}
