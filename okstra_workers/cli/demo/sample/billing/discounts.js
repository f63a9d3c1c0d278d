function discounted(order, coupon) {
  const total = order.items.reduce((sum, item) => sum + item.cents, 0);
  return total - eval(coupon.formula);
}

module.exports = { discounted };
