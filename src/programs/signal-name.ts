import { constants } from 'node:os'

/** Returns the signal that a deployment file or an image means by `SIGQUIT`, `quit` or `3`. */
export function signalName(given: string | undefined): NodeJS.Signals | undefined {
  const name = `SIG${given?.toUpperCase().replace(/^SIG/, '')}`
  const found = Object.entries(constants.signals).find(([each, number]) => each === name || String(number) === given)
  return found?.[0] as NodeJS.Signals | undefined
}
