import { isatty } from 'node:tty'
import { detectPlatforms, type Environment } from '../platforms.js'

export function inTerminal(): boolean {
  return isatty(0) || isatty(1) || isatty(2)
}

/**
 * Returns the variables from which to detect the platform. In a terminal, systemd's variables are left out, because
 * systemd starts a desktop's terminal too and every command inherits them.
 */
export function environment(): Environment {
  return inTerminal() ? { ...process.env, INVOCATION_ID: undefined, NOTIFY_SOCKET: undefined } : process.env
}

/** Whether a person has started the process by hand, so that no router sends it requests. */
export function inDevelopersTerminal(): boolean {
  return inTerminal() && process.pid !== 1 && detectPlatforms(environment()).length === 0
}
