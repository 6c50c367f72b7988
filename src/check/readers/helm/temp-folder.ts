import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

const INTERRUPTS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

/** A private folder for a chart's copy and its values, which may hold secrets. */
export interface TempFolder {
  readonly folder: string
  /** The signal aborts when the folder is removed, so that no Helm process outlives the folder. */
  readonly signal: AbortSignal
  remove(): void
}

const open = new Set<TempFolder>()

/** The folder is also removed if a signal interrupts the process. */
export function createTempFolder(): TempFolder {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-helm-'))
  const controller = new AbortController()
  const temp: TempFolder = {
    folder,
    signal: controller.signal,
    remove() {
      controller.abort()
      rmSync(folder, { recursive: true, force: true, maxRetries: 2 })
      open.delete(temp)
      if (open.size === 0) for (const name of INTERRUPTS) process.off(name, onInterrupt)
    },
  }
  if (open.size === 0) for (const name of INTERRUPTS) process.on(name, onInterrupt)
  open.add(temp)
  return temp
}

function onInterrupt(name: NodeJS.Signals): void {
  // Another listener keeps the process alive, and then each render removes its own folder when it ends.
  if (process.listenerCount(name) > 1) return
  for (const temp of open) temp.remove()
  process.kill(process.pid, name)
}
