import { Gauge, type Registry, register } from 'prom-client'
import type { Component } from '../lifecycle/component.js'
import { stopGauges } from '../lifecycle/gauges.js'

/**
 * Reports work in flight, and the figures of the stop, as prom-client gauges. Those figures exist only at the very
 * end, when no scrape will come, so push them in `life.onExit`.
 *
 * @example
 * life.add(prometheusMetrics())
 */
export function prometheusMetrics(registry: Pick<Registry, 'registerMetric'> = register): Component {
  return {
    name: 'prometheus',
    attach(context) {
      for (const { name, help, seconds, labelNames, read } of stopGauges(context)) {
        const gauge = new Gauge({
          name: name.replaceAll('.', '_') + (seconds ? '_seconds' : ''),
          help,
          labelNames,
          registers: [],
          collect() {
            this.reset()
            // A gauge with no labels would read 0 before there is anything to read.
            this.remove({})
            for (const { value, labels } of read()) this.set(labels, value)
          },
        })
        registry.registerMetric(gauge)
      }
    },
  }
}
