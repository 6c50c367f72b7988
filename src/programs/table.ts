// This folder holds what `check` and the drill both know of other programs, as tables: apps and servers, shells and
// inits, and the names of signals and settings. A program's behaviour is a row here, and not a case in a rule.

import type { Program } from './program.js'
import { SERVERS, type ServerKind } from './servers.js'

/** `node` is a Node service without lameduck. */
export type ProgramKind = 'lameduck' | 'node' | 'spring' | ServerKind

export const PROGRAMS: Readonly<Record<ProgramKind, Program>> = {
  lameduck: {
    name: 'lameduck',
    timeout: { variables: ['LAMEDUCK_GRACE_PERIOD'], unit: 'duration' },
    keepsMargin: true,
    hasOptionsInCode: true,
    followsTraffic: true,
    signalsVariable: 'LAMEDUCK_SIGNALS',
    keepAliveSetting: 'server.keepAliveTimeout',
  },
  node: { name: 'Node', takesPreload: true, keepAliveSetting: 'server.keepAliveTimeout' },
  spring: {
    name: 'Spring',
    timeout: { key: 'spring.lifecycle.timeout-per-shutdown-phase', unit: 'duration' },
    turnOnGraceful: 'Set server.shutdown=graceful.',
    keepAliveSetting: 'server.tomcat.keep-alive-timeout',
    readyPath: '/actuator/health/readiness',
  },
  ...SERVERS,
}
