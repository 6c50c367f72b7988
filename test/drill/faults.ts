import { fixture, quickDrill } from './support.js'

export const PLAN = { ready: '/readyz', live: '/livez', warmUp: 800 }
export const server = (...faults) => fixture('faults/server.js', ...faults)
export const drill = (faults, options = {}) => quickDrill({ ...PLAN, command: server(...faults), ...options })
export const named = ({ findings }) => findings.map(({ severity, id }) => `${severity} ${id}`).sort()
